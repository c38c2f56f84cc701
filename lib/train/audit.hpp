#pragma once

#include "health/comparison.hpp"
#include "train/solver.hpp"

namespace weft {

// Gives the same work to several ranks, and compares the checksums of their losses and unreduced gradients. Where they
// differ, all ranks do that work twice more, and the job ends for those that are shown to be wrong. Nothing here
// changes the run. All but the accessor is collective.
class Audit {
 public:
  enum class Outcome {
    passed,
    inconclusive,  // and the log has said why
    stopped,       // the ranks want to stop, or a micro-batch could not be read
  };

  Audit(Solver& solver, BatchFeed& feed, StopVote& stop, const Progress& progress, const Mesh& mesh,
        const Device& device);

  // Says in the log who is compared with whom.
  void describe(int64_t interval) const;

  // How many micro-batches a rank computes in spot_check().
  int64_t spot_check_passes() const;

  // After the update `step`. All teams compute the first micro-batch of the next one.
  Outcome spot_check(const UpdatePlan& step);

  // Before the optimizer's part of `step`. Two teams compute each of its micro-batches, and then it is computed again
  // as at first. Returns what is to take the place of `result`.
  UpdateResult repeat_update(const UpdatePlan& step, const UpdateResult& result);

 private:
  // A team's micro-batches in one round of an update.
  struct Work {
    int team = 0;
    int64_t round = 0;
  };
  using Checksums = std::vector<uint64_t>;  // by team

  static constexpr int kFurtherRuns = 2;

  int own_team() const { return mesh_.rank() / team_size_; }
  Checksums gather(uint64_t mine) const;
  std::vector<AuditedTeam> comparable_teams() const;
  std::optional<Checksums> run(const UpdatePlan& step, const Update& update, Work work);
  Outcome cross_check(const UpdatePlan& step, int64_t round, const std::vector<AuditedTeam>& teams);
  Outcome settle(const UpdatePlan& step, const Update& update, Work work, std::vector<TeamResults> results,
                 uint64_t kind);
  void judge_first_run(const UpdatePlan& step, const std::vector<TeamResults>& losses) const;
  [[noreturn]] void blame(const UpdatePlan& step, const Finding& finding) const;

  Solver& solver_;
  BatchFeed& feed_;
  StopVote& stop_;
  const Progress& progress_;
  const Mesh& mesh_;
  int team_size_;  // a team is this many neighbours in the mesh
  std::vector<AuditedTeam> teams_;
  Precedent precedent_;
  MicroBatch batch_;
};

}  // namespace weft
