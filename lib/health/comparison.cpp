#include "health/comparison.hpp"

#include <algorithm>
#include <functional>
#include <map>
#include <optional>

namespace weft {
namespace {

using Place = int AuditedTeam::*;  // a host or a group

// The most that any one place has of these teams.
size_t most_in_one(Place place, const std::vector<int>& members, const std::vector<AuditedTeam>& teams) {
  std::map<int, size_t> counts;
  size_t most = 0;
  for (const int member : members) most = std::max(most, ++counts[teams[member].*place]);
  return most;
}

std::vector<int> teams_where(const std::vector<TeamResults>& results,
                             const std::function<bool(const TeamResults&)>& holds) {
  std::vector<int> teams;
  for (int index = 0; index < std::ssize(results); ++index) {
    if (holds(results[index])) teams.push_back(index);
  }
  return teams;
}

// One vote for each place, if the teams in each are all of one mind.
std::optional<std::vector<uint64_t>> votes_by(Place place, const std::vector<TeamResults>& results) {
  std::map<int, uint64_t> first;
  std::vector<uint64_t> votes;
  for (const auto& [team, checksums] : results) {
    const auto [entry, is_new] = first.try_emplace(team.*place, checksums.front());
    if (entry->second != checksums.front()) return {};
    if (is_new) votes.push_back(entry->second);
  }
  return votes;
}

// Teams that read the same weights, or share a host, may be wrong for one reason. So where the difference follows
// those lines, their number is no argument.
std::vector<uint64_t> independent_votes(const std::vector<TeamResults>& results) {
  std::vector<uint64_t> votes(results.size());
  std::ranges::transform(results, votes.begin(), [](const TeamResults& each) { return each.checksums.front(); });
  for (const Place place : {&AuditedTeam::host, &AuditedTeam::group}) {
    if (const auto fewer = votes_by(place, results); fewer && fewer->size() < votes.size()) votes = *fewer;
  }
  return votes;
}

}  // namespace

// The teams of a host or a group are neighbours, so a step as long as the largest has leaves it.
std::vector<int> audit_partners(const std::vector<AuditedTeam>& teams) {
  std::map<uint64_t, std::vector<int>> by_kind;
  for (int index = 0; index < std::ssize(teams); ++index) by_kind[teams[index].kind].push_back(index);
  std::vector<int> partners(teams.size());
  for (const auto& [kind, ring] : by_kind) {
    size_t step = most_in_one(&AuditedTeam::host, ring, teams);
    if (step == ring.size()) step = most_in_one(&AuditedTeam::group, ring, teams);
    if (step == ring.size()) step = 1;
    for (size_t place = 0; place < ring.size(); ++place) partners[ring[place]] = ring[(place + step) % ring.size()];
  }
  return partners;
}

Finding judge_repeats(const std::vector<TeamResults>& results, Precedent precedent) {
  const auto is_unsteady = [](const TeamResults& each) {
    return std::ranges::adjacent_find(each.checksums, std::not_equal_to()) != each.checksums.end();
  };
  const std::vector<int> unsteady = teams_where(results, is_unsteady);
  if (unsteady.empty()) return {};
  const int host = results[unsteady.front()].team.host;
  const auto is_there = [&](int index) { return results[index].team.host == host; };
  const bool is_one_host_of_several =
      std::ranges::all_of(unsteady, is_there) &&
      std::ranges::any_of(results, [&](const TeamResults& each) { return each.team.host != host; });
  const bool stands_out = unsteady.size() == 1 || 2 * unsteady.size() < results.size() || is_one_host_of_several;
  if (results.size() == 1 ? precedent.repeats : stands_out) return {Finding::Kind::unsteady, unsteady};
  return {Finding::Kind::unrepeatable, {}};
}

Finding judge(const std::vector<TeamResults>& results, Precedent precedent) {
  if (Finding finding = judge_repeats(results, precedent); finding.kind != Finding::Kind::agreement) return finding;
  const auto other_than = [&](uint64_t value) {
    return teams_where(results, [&](const TeamResults& each) { return each.checksums.front() != value; });
  };
  if (other_than(results.front().checksums.front()).empty()) return {};
  if (!precedent.hosts_agree && votes_by(&AuditedTeam::host, results)) return {Finding::Kind::unlike_hosts, {}};
  std::vector<uint64_t> votes = independent_votes(results);
  std::ranges::sort(votes);
  const uint64_t median = votes[votes.size() / 2];  // which is the majority's, if there is one
  if (2 * std::ranges::count(votes, median) > std::ssize(votes)) return {Finding::Kind::outvoted, other_than(median)};
  return {Finding::Kind::tie, teams_where(results, [](const TeamResults&) { return true; })};
}

}  // namespace weft
