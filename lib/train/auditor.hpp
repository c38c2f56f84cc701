#pragma once

#include "train/audit.hpp"

namespace weft {

// Decides when a run is audited, so that the cost stays a small share of it, and keeps Progress::audited_work. All
// ranks take the same decisions. All but the last function is collective.
class Auditor {
 public:
  enum class Next { update, save, last_save };

  Auditor(const TrainOptions& options, Solver& solver, BatchFeed& feed, StopVote& stop, Progress& progress,
          const Mesh& mesh, const Device& device);

  // For Solver::step. Audits an update that spikes or is not finite.
  UpdateResult review(const UpdatePlan& step, const UpdateResult& result);

  // Once the progress counts the update.
  void after_update(const UpdatePlan& step, Next next);

  // Since the last call, and without the waits for other ranks.
  double take_busy_seconds() { return std::exchange(busy_seconds_, 0); }

 private:
  class Timed;

  bool is_spike(const UpdateResult& result) const;
  bool is_due(int64_t number) const;
  bool affords_save(Next next);

  const TrainOptions& options_;
  int64_t interval_;
  Solver& solver_;
  Progress& progress_;
  const Layout& layout_;
  Audit audit_;
  int64_t spike_debt_ = 0;        // in updates, each of which pays off one
  int64_t rounds_ = 0;            // in this launch
  int64_t rounds_at_saving_ = 0;  // when a save was last audited
  double busy_seconds_ = 0;
};

}  // namespace weft
