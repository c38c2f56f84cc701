#include "restart/diagnosis.hpp"

#include <algorithm>
#include <set>

#include "core/text.hpp"

namespace weft {
namespace {

using Kind = Incident::Kind;
using Hosts = std::vector<std::string>;

// Such as a flipped bit. All ranks have agreed on it, and it may cast doubt on checkpoints.
bool is_fault(const Incident& report) {
  return report.kind != Kind::dead_rank && report.kind != Kind::stuck_rank && report.kind != Kind::lost_host;
}

// A host that reaches none of several others is most likely the one that is cut off.
Incident lost(const Hosts& silent, const LaunchLog& log, const Hosts& hosts, const std::string& own_host) {
  const bool reaches_another = std::ranges::any_of(hosts, [&](const std::string& host) {
    return log.answers.contains(host) && !is_same_host(log.answers.at(host), own_host);
  });
  if (silent.size() > 1 && !reaches_another) {
    return {.kind = Kind::lost_host,
            .hosts = {own_host},
            .cause = fmt::format("{} reaches none of the other hosts, so its link may be down.", own_host)};
  }
  return {.kind = Kind::lost_host,
          .hosts = silent,
          .cause = fmt::format("{} cannot be reached, or cannot be cleared of ranks.", join(silent, " and "))};
}

// Ranks on both sides of a cut link each name one on the other. The host at fault has a part in every such pair.
std::optional<Incident> cut_link(const std::vector<Incident>& reports) {
  std::set<Hosts> pairs;
  std::set<std::string> all;
  for (const Incident& report : reports) {
    if (report.witness.empty() || report.hosts.empty() || report.witness == report.hosts[0]) continue;
    pairs.insert({report.witness, report.hosts[0]});
    all.insert({report.witness, report.hosts[0]});
  }
  if (pairs.size() < 2) return std::nullopt;
  Hosts suspects;
  std::ranges::copy_if(all, std::back_inserter(suspects), [&](const std::string& host) {
    return std::ranges::all_of(pairs, [&](const Hosts& pair) { return pair[0] == host || pair[1] == host; });
  });
  if (suspects.empty()) suspects.assign(all.begin(), all.end());
  return Incident{.kind = Kind::lost_host,
                  .hosts = suspects,
                  .cause = fmt::format("the ranks' link to {} is down.", join(suspects, " or "))};
}

// The surest evidence comes first.
Incident find_cause(const LaunchLog& log, const Hosts& hosts, const std::string& own_host) {
  if (const auto fault = std::ranges::find_if(log.reports, is_fault); fault != log.reports.end()) return *fault;
  Hosts silent = hosts;
  std::erase_if(silent, [&](const std::string& host) { return log.answers.contains(host); });
  if (!silent.empty()) return lost(silent, log, hosts, own_host);
  if (log.death) return *log.death;
  if (const std::optional<Incident> cut = cut_link(log.reports)) return *cut;
  const auto named = std::ranges::find_if(log.reports, [](const Incident& report) { return !report.hosts.empty(); });
  if (named != log.reports.end()) return *named;
  if (!log.reports.empty()) return log.reports.front();
  return {.cause = "the launch has failed, and neither its ranks nor its launcher said which rank was at fault."};
}

}  // namespace

bool is_same_host(const std::string& one, const std::string& other) {
  const auto extends = [](const std::string& full, const std::string& name) {
    return name.find('.') == std::string::npos && full.starts_with(name + '.');
  };
  return one == other || extends(one, other) || extends(other, one);
}

Incident diagnose(const LaunchLog& log, const Hosts& hosts, const std::string& own_host) {
  Incident incident = find_cause(log, hosts, own_host);
  for (const Incident& report : log.reports) {
    if (!incident.update) incident.update = report.update;
    if (incident.time == 0) incident.time = report.time;
    if (incident.launch.empty()) incident.launch = report.launch;
  }
  return incident;
}

}  // namespace weft
