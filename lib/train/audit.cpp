#include "train/audit.hpp"

#include <gnu/libc-version.h>

#include <map>

#include "core/hash.hpp"
#include "core/log.hpp"
#include "core/text.hpp"
#include "health/recorder.hpp"

namespace weft {
namespace {

std::vector<TeamResults> no_results(const std::vector<AuditedTeam>& teams) {
  std::vector<TeamResults> results(teams.size());
  std::ranges::transform(teams, results.begin(), [](const AuditedTeam& team) { return TeamResults{team, {}}; });
  return results;
}

void add_to(std::vector<TeamResults>& results, const std::vector<uint64_t>& checksums) {
  for (size_t team = 0; team < results.size(); ++team) results[team].checksums.push_back(checksums[team]);
}

// Those that are the only one of their kind.
int64_t lone_teams(const std::vector<AuditedTeam>& teams) {
  std::map<uint64_t, int> counts;
  for (const AuditedTeam& team : teams) ++counts[team.kind];
  return std::ranges::count_if(counts, [](const auto& entry) { return entry.second == 1; });
}

std::string names_of(const std::vector<int>& ranks, const World& world) {
  constexpr size_t kMostNames = 8;
  std::vector<std::string> names;
  for (size_t index = 0; index < std::min(ranks.size(), kMostNames); ++index)
    names.push_back(world.name_of(ranks[index]));
  if (ranks.size() == 1) return names.front();
  if (ranks.size() > kMostNames) names.push_back(fmt::format("{} more", ranks.size() - kMostNames));
  const std::string last = names.back();
  names.pop_back();
  return fmt::format("at least one of {} and {}", join(names, ", "), last);
}

}  // namespace

// The C library's functions fill the tables of positions.
Audit::Audit(Solver& solver, BatchFeed& feed, StopVote& stop, const Progress& progress, const Mesh& mesh,
             const Device& device)
    : solver_(solver),
      feed_(feed),
      stop_(stop),
      progress_(progress),
      mesh_(mesh),
      team_size_(solver.team_size()),
      precedent_{.repeats = device.info().is_host} {
  const Checksums kinds = gather(hash_bytes(device.arithmetic() + gnu_get_libc_version()));
  for (int team = 0; team < std::ssize(kinds); ++team) {
    const int first = team * team_size_;
    teams_.push_back({mesh.world().nodes()[mesh.world_rank_of(first)], mesh.layout().group_of(first), kinds[team]});
  }
}

void Audit::describe(int64_t interval) const {
  const std::string when = fmt::format("audits: every {} and at spikes", count_of(interval, "update"));
  const char* noun = team_size_ == 1 ? "rank" : "team";
  const char* limit = "so a fault that always gives the same bits is not found there";
  const int64_t lone = lone_teams(teams_);
  if (teams_.size() == 1) return log::info("{}, the one {} is compared with itself, {}", when, noun, limit);
  if (lone == 0) return log::info("{}, {}s with the same kind of processor compare gradients", when, noun);
  log::info(
      "{}, {}s with the same kind of processor compare gradients. With another processor, library or number of threads "
      "than any "
      "other, {} can only be compared with {}, {}",
      when, noun, count_of(lone, noun), lone == 1 ? "itself" : "themselves", limit);
}

int64_t Audit::spot_check_passes() const {
  return lone_teams(comparable_teams()) > 0 ? 2 : 1;
}

// A team's checksum is of its ranks' in their order.
Audit::Checksums Audit::gather(uint64_t mine) const {
  const std::vector<uint64_t> all = mesh_.world().all().all_gather(mine);
  Checksums checksums(all.size() / team_size_);
  for (int rank = 0; rank < std::ssize(all); ++rank) {
    uint64_t& checksum = checksums[rank / team_size_];
    checksum = keyed_random(checksum, all[mesh_.world_rank_of(rank)]);
  }
  return checksums;
}

// Between the merges of local updates, each group has weights of its own.
std::vector<AuditedTeam> Audit::comparable_teams() const {
  std::vector<AuditedTeam> teams = teams_;
  if (solver_.link().have_same_weights()) return teams;
  for (AuditedTeam& team : teams) team.kind = keyed_random(team.kind, team.group);
  return teams;
}

// This rank's team does `work`. A micro-batch that cannot be read is left for the update that needs it to report.
std::optional<Audit::Checksums> Audit::run(const UpdatePlan& step, const Update& update, Work work) {
  const int rank = work.team * team_size_ + mesh_.rank() % team_size_;
  bool unreadable = false;
  try {
    const std::optional<BatchPlace> place = solver_.place(update, rank, work.round);
    if (place) feed_.plan().load_share(batch_, place->epoch, place->index, place->update);
    if (!place) batch_ = {};
  } catch (const Error&) {
    unreadable = true;
  }
  if (mesh_.world().all().any(unreadable)) return {};
  return gather(solver_.checksum_of(batch_, step));
}

Audit::Outcome Audit::spot_check(const UpdatePlan& step) {
  const std::vector<AuditedTeam> teams = comparable_teams();
  std::vector<TeamResults> results = no_results(teams);
  for (int64_t passes = spot_check_passes(); passes > 0; --passes) {
    const std::optional<Checksums> checksums = stop_.agreed() ? std::nullopt : run(step, step.following, {});
    if (!checksums) return Outcome::stopped;
    add_to(results, *checksums);
  }
  std::map<uint64_t, uint64_t> by_kind;
  for (const auto& [team, checksums] : results) {
    const uint64_t first = by_kind.try_emplace(team.kind, checksums.front()).first->second;
    if (std::ranges::count(checksums, first) < std::ssize(checksums))
      return settle(step, step.following, {}, results, team.kind);
  }
  precedent_.repeats = true;
  precedent_.hosts_agree |= solver_.link().have_same_weights();
  return Outcome::passed;
}

// Each team does its own work of this round, and then its partner's.
Audit::Outcome Audit::cross_check(const UpdatePlan& step, int64_t round, const std::vector<AuditedTeam>& teams) {
  const std::vector<int> partners = audit_partners(teams);
  const auto run_as = [&](int team) { return stop_.agreed() ? std::nullopt : run(step, step.update, {team, round}); };
  const std::optional<Checksums> own = run_as(own_team());
  const std::optional<Checksums> repeated = own ? run_as(partners[own_team()]) : std::nullopt;
  if (!repeated) return Outcome::stopped;
  for (size_t team = 0; team < teams.size(); ++team) {
    const int partner = partners[team];
    if ((*repeated)[team] == (*own)[partner]) continue;
    std::vector<TeamResults> results = no_results(teams);
    results[partner].checksums.push_back((*own)[partner]);
    results[team].checksums.push_back((*repeated)[team]);
    return settle(step, step.update, {partner, round}, results, teams[team].kind);
  }
  return Outcome::passed;
}

// Teams of this kind have got different `results` from the work. No signal cuts this short.
Audit::Outcome Audit::settle(const UpdatePlan& step, const Update& update, Work work, std::vector<TeamResults> results,
                             uint64_t kind) {
  for (int count = 0; count < kFurtherRuns; ++count) {
    const std::optional<Checksums> checksums = run(step, update, work);
    if (!checksums) return Outcome::stopped;
    add_to(results, *checksums);
  }
  solver_.verify_state();  // a changed weight misleads its whole group, and the guard knows whose it is
  std::vector<int> members;
  for (int team = 0; team < std::ssize(results); ++team) {
    if (results[team].team.kind == kind) members.push_back(team);
  }
  std::erase_if(results, [&](const TeamResults& each) { return each.team.kind != kind; });
  Finding finding = judge(results, precedent_);
  for (int& suspect : finding.suspects) suspect = members[suspect];
  if (!finding.suspects.empty()) blame(step, finding);
  if (finding.kind == Finding::Kind::unlike_hosts) {
    for (size_t index = 0; index < members.size(); ++index)
      teams_[members[index]].kind = keyed_random(kind, results[index].checksums.front());
    log::warn(
        "in the audit of update {}, hosts with the same kind of processor got different bits, each time the same. They "
        "have "
        "never agreed, so their libraries may differ, and they are not compared again. `weft check` tests each host.",
        step.number);
  } else {
    log::warn(
        "in the audit of update {}, the same work gave different bits from run to run, but no rank stands out, so "
        "none is blamed. If that recurs, the kernels do not repeat here, and --audit-interval 0 saves the time.",
        step.number);
  }
  return Outcome::inconclusive;
}

// The first run left no checksum of any rank's gradient, but it did leave each rank's loss and its part of the norm.
UpdateResult Audit::repeat_update(const UpdatePlan& step, const UpdateResult& result) {
  struct Run {
    UpdateResult result;
    Checksums losses;
    Checksums gradient;
  };
  const auto evidence_of = [&](const UpdateResult& made) {
    if (made.outcome == UpdateResult::Outcome::dropped) return Run{made, {}, {}};
    const Tally::OwnSums sums = solver_.tally().own_sums();
    return Run{made, gather(sums.losses), gather(keyed_random(sums.squares, sums.faults > 0 ? 1 : 0))};
  };
  const Run first = evidence_of(result);

  const std::vector<AuditedTeam> teams = comparable_teams();
  Outcome outcome = Outcome::passed;
  for (int64_t round = 0; round < step.update.rounds(mesh_.layout(), 0) && outcome == Outcome::passed; ++round)
    outcome = cross_check(step, round, teams);
  if (outcome == Outcome::stopped && stop_.agreed()) return {};

  Run second = evidence_of(solver_.sum_gradient(step, feed_, stop_));
  if (outcome != Outcome::passed || second.losses.empty()) return second.result;
  solver_.verify_state();  // a changed weight repeats as well as bad data does
  if (second.losses == first.losses && second.gradient == first.gradient) {
    const bool has_peers = lone_teams(teams) == 0;
    log::info("update {} repeats to the bit{}, so the cause is bad data or the model, {}", step.number,
              has_peers ? " on other ranks" : "",
              has_peers ? "not bad hardware" : "unless a fault gives the same wrong bits each time");
    second.result.verdict = Verdict::repeats_alike;
    return second.result;
  }

  std::vector<TeamResults> losses = no_results(teams);
  add_to(losses, first.losses);
  add_to(losses, second.losses);
  judge_first_run(step, losses);
  const Run third = evidence_of(solver_.sum_gradient(step, feed_, stop_));
  if (third.losses.empty()) return third.result;
  if (third.gradient != first.gradient && third.gradient != second.gradient) {
    log::warn("update {} had another gradient each of three times, so its audit can tell nothing", step.number);
    return third.result;
  }
  const Incident incident{
      .kind = Incident::Kind::wrong_computation,
      .update = step.number,
      .cause = fmt::format("one of three runs of update {} had a wrong gradient. A rank or a link has had a passing "
                           "fault, which cannot be traced.",
                           step.number),
      .action = "went on with the result that repeats"};
  log::warn("{} The run goes on with the result that repeats.", record_incident(incident, mesh_.world()).cause);
  return third.result;
}

// Two runs of an update have differed, though all its micro-batches repeat now. Ends the job if it is known where. A
// gradient that ranks have summed tells nothing of that, since a library need not add in the same order each time.
void Audit::judge_first_run(const UpdatePlan& step, const std::vector<TeamResults>& losses) const {
  if (mesh_.world().size() == 1) blame(step, {Finding::Kind::unsteady, {0}});
  const Finding finding = judge_repeats(losses, precedent_);
  if (!finding.suspects.empty()) blame(step, finding);
}

void Audit::blame(const UpdatePlan& step, const Finding& finding) const {
  Incident incident{.kind = Incident::Kind::wrong_computation,
                    .update = step.number,
                    .sound_update = std::max<int64_t>(progress_.audited_work - progress_.updates_before_reset, 0)};
  for (const int team : finding.suspects) {
    for (int place = 0; place < team_size_; ++place)
      incident.ranks.push_back(mesh_.world_rank_of(team * team_size_ + place));
  }
  const char* evidence = "the same work gave different results there from run to run";
  if (finding.kind == Finding::Kind::outvoted) evidence = "the same work gave another result there than on most ranks";
  if (finding.kind == Finding::Kind::tie) evidence = "they got different results from the same work, with no majority";
  incident.cause = fmt::format("{} computes wrongly: in the audit of update {}, {}. Work after update {} is in doubt.",
                               names_of(incident.ranks, mesh_.world()), step.number, evidence, *incident.sound_update);
  end_for_fault(std::move(incident), mesh_.world());
}

}  // namespace weft
