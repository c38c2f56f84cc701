#pragma once

#include <numeric>

#include "checkpoint/run_state.hpp"
#include "health/stop_vote.hpp"
#include "health/verdict.hpp"
#include "plan/solver_buffers.hpp"
#include "run/update.hpp"

namespace weft {

// What an update is to do.
struct UpdatePlan {
  Update update;
  Update following;  // whose first micro-batch is read ahead
  int64_t batches_per_update = 1;
  int64_t number = 1;
  double learning_rate = 0;
  double loss_scale = 1;
  bool wants_save = false;  // after it, by this rank's clock
};

struct UpdateResult {
  enum class Outcome {
    applied,
    not_finite,  // the weights were not touched
    dropped,     // the ranks voted to stop; nothing else here is set
  };
  Outcome outcome = Outcome::dropped;
  Totals totals;
  double gradient_norm = 0;  // per token, before clipping
  int64_t local_tokens = 0;
  int64_t replica_bytes = 0;  // sent between groups, by all ranks
  Verdict verdict = Verdict::not_compared;
};

// One rank's share of the model and of the optimizer, and the update that advances them.
class Solver : public SolverBuffers {
 public:
  Solver(const SolverSetup& setup, const Mesh& mesh, const Backend& backend, Arena& arena);

  // Sees an update's result before the weights change. It may compute the update again, and returns the last result.
  using Review = std::function<UpdateResult(const UpdateResult&)>;

  // Collective. The second is a step up to the review, and may be repeated.
  UpdateResult step(const UpdatePlan& step, BatchFeed& feed, StopVote& stop, const Review& review);
  UpdateResult sum_gradient(const UpdatePlan& step, BatchFeed& feed, StopVote& stop);

  // Collective for the group. Of a micro-batch's loss and gradient, on any layout alike. It overwrites the tally and
  // the update's gradient.
  uint64_t checksum_of(const MicroBatch& batch, const UpdatePlan& step);

  // How many neighbours in the mesh exchange activations, and so compute only together.
  int team_size() const { return std::lcm(mesh_.layout().context().size, setup_.use.expert_parts); }

  // What a rank computes in this round of the update.
  std::optional<BatchPlace> place(const Update& update, int rank, int64_t round) const;

  void reset_optimizer();

  // Takes the state as it is now to be right. Call it after any load or reset, with the number of updates done.
  void seal_state(int64_t updates);

  // Collective. Ends the job with a FaultError if any rank's state has changed since, other than by training.
  void verify_state() { guard_.verify(mesh_.world()); }

  Tally& tally() { return tally_; }
  ReplicaLink& link() { return link_; }
  Translator& translator() { return translator_.value(); }

  // It is complete after link().show_model().
  RunState state();

 private:
  FixedPoint fixed_point(const UpdatePlan& step) const;
  bool votes_to_stop(const Update& update, int64_t round, StopVote& stop) const;
  const MicroBatch& take_batch(const UpdatePlan& step, int64_t round, BatchFeed& feed);
  Criterion criterion_of(const UpdatePlan& step);
  UpdateResult measure(const UpdatePlan& step, const BatchFeed& feed, const StopVote& stop);
  void update_weights(const UpdatePlan& step, UpdateResult& result);
  void run_optimizer(const UpdatePlan& step, const Totals& totals);

  SolverSetup setup_;
  const Mesh& mesh_;
  Device& device_;
  Device& state_device_;  // the CPU, with offload
  ReplicaLink link_;
};

}  // namespace weft
