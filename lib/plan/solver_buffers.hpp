#pragma once

#include "infer/part_losses.hpp"
#include "infer/tally.hpp"
#include "infer/translator.hpp"
#include "run/options.hpp"
#include "shard/offload.hpp"
#include "shard/replica_link.hpp"

namespace weft {

struct SolverSetup {
  ModelSpec model;
  ModelUse use;
  SolverOptions options;
  int64_t batch_tokens = 1;          // the most that a training micro-batch has
  std::optional<SearchPlan> search;  // for --eval-bleu; `use` has been extended by it
  bool scores_choices = false;
};

// Every buffer that one rank needs for training. Building it only takes them, and asks nothing of other ranks or of the
// backend's transport, so the memory plan builds it on an arena that counts, for a cluster that need not be there.
class SolverBuffers {
 public:
  SolverBuffers(const SolverSetup& setup, const Layout& layout, int rank, const Backend& backend, Arena& arena)
      : sharded_(setup.model, setup.use, {setup.options.state_precision, setup.options.keep_gathered == true}, layout,
                 rank, backend, arena),
        gradients_(sharded_.slicing,
                   {setup.options.reproducible ? DType::i64 : setup.options.state_precision,
                    setup.options.reduce_precision, setup.options.reduce_once == true},
                   backend, arena),
        optimizer_(setup.options.optimizer, sharded_, gradients_, backend, arena),
        guard_(sharded_, optimizer_, backend, arena),
        link_buffers_(setup.options.link, sharded_.slicing, backend, arena),
        tally_(*backend.device, arena, setup.options.sentence_avg) {
    if (setup.search) translator_.emplace(*setup.search, sharded_, *backend.device, arena);
    if (setup.scores_choices)
      choice_losses_.emplace(PartLosses::Part::sequence, setup.use.limits, *backend.device, arena);
  }

  // Sent between groups in an update, by all ranks. With local updates it is the mean, after their start.
  int64_t replica_bytes() const {
    return link_buffers_.sum.bytes(gradients_.dtype_between_replicas()) / link_buffers_.period;
  }

  // Of a copy of all that a checkpoint takes from this rank, and of the part of that which only slow links add.
  int64_t state_bytes() const {
    return (1 + std::ssize(optimizer_.state())) * sharded_.weights.master().bytes() + link_state_bytes();
  }
  int64_t link_state_bytes() const {
    return link_buffers_.sum.error_feedback().bytes() + 3 * link_buffers_.merged.bytes();
  }

  bool trains_apart() const { return !link_buffers_.merged.empty(); }

  ShardedModel& model() { return sharded_; }
  ShardedOptimizer& optimizer() { return optimizer_; }
  StateGuard& guard() { return guard_; }
  PartLosses& choice_losses() { return choice_losses_.value(); }

 protected:
  ShardedModel sharded_;
  ShardedGradients gradients_;
  ShardedOptimizer optimizer_;
  StateGuard guard_;
  LinkBuffers link_buffers_;
  Tally tally_;
  std::optional<Translator> translator_;
  std::optional<PartLosses> choice_losses_;
};

}  // namespace weft
