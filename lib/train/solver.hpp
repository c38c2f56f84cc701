#pragma once

#include "checkpoint/run_state.hpp"
#include "comm/stop_vote.hpp"
#include "infer/tally.hpp"
#include "infer/translator.hpp"
#include "shard/gradients.hpp"
#include "shard/sharded_model.hpp"
#include "train/options.hpp"
#include "train/replica_link.hpp"
#include "train/update.hpp"

namespace weft {

// What an update is to do.
struct Step {
  Update update;
  Update following;  // whose first micro-batch is read ahead
  int64_t batches_per_update = 1;
  int64_t number = 1;
  double learning_rate = 0;
  double loss_scale = 1;
  bool wants_save = false;  // after it, by this rank's clock
};

struct StepResult {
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
};

struct SolverSetup {
  ModelConfig model;
  ModelUse use;
  SolverOptions options;
  int64_t batch_tokens = 1;          // the most that a training micro-batch has
  std::optional<SearchPlan> search;  // for --eval-bleu; `use` has been extended by it
};

// Every buffer that one seat needs for training. Building it only takes them, and asks nothing of other ranks or of the
// backend's transport, so the memory plan builds it on an arena that counts, for a cluster that need not be there.
class SolverBuffers {
 public:
  SolverBuffers(const SolverSetup& setup, const Layout& layout, int seat, const Backend& backend, Arena& arena);

  // Sent between groups in an update, by all ranks. With local updates it is the mean, after their start.
  int64_t replica_bytes() const { return link_buffers_.sum.bytes(gradients_.dtype()) / link_buffers_.period; }

  // Of a copy of all that a checkpoint takes from this rank, and of the part of that which only slow links add.
  int64_t state_bytes() const { return 3 * moments_.first.bytes() + link_state_bytes(); }
  int64_t link_state_bytes() const { return link_buffers_.sum.owed().bytes() + 3 * link_buffers_.merged.bytes(); }

  bool trains_apart() const { return !link_buffers_.merged.empty(); }

  ShardedModel& model() { return sharded_; }

 protected:
  ShardedModel sharded_;
  ShardedGradients gradients_;
  AdamMoments moments_;
  LinkBuffers link_buffers_;
  Tally tally_;
  std::optional<Translator> translator_;
};

// One rank's share of the model and of the optimizer, and the update that advances them.
class Solver : public SolverBuffers {
 public:
  Solver(const SolverSetup& setup, const Mesh& mesh, const Backend& backend, Arena& arena);

  // Collective.
  StepResult step(const Step& step, BatchFeed& feed, StopVote& stop);

  void reset_moments();

  Tally& tally() { return tally_; }
  ReplicaLink& link() { return link_; }
  Translator& translator() { return translator_.value(); }

  // It is complete after link().show_model().
  RunState state() {
    return {{sharded_.weights.master(), moments_.first, moments_.second}, &state_device_, link_.state()};
  }

 private:
  FixedPoint fixed_point(const Step& step) const;
  bool votes_to_stop(const Update& update, int64_t round, StopVote& stop) const;
  const MicroBatch& take_batch(const Step& step, int64_t round, BatchFeed& feed);
  StepResult update_weights(const Step& step, const BatchFeed& feed, const StopVote& stop);
  void run_adam(const Step& step, const Totals& totals);

  SolverSetup setup_;
  const Mesh& mesh_;
  Device& state_device_;  // the CPU, with offload
  ReplicaLink link_;
};

}  // namespace weft
