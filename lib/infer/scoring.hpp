#pragma once

#include <functional>
#include <optional>

#include "comm/mesh.hpp"
#include "health/stop_vote.hpp"
#include "infer/part_losses.hpp"
#include "infer/tally.hpp"
#include "shard/sharded_model.hpp"

namespace weft {

// Takes the losses of each micro-batch's parts. All ranks call it equally often, at the end with empty micro-batches.
struct Breakdown {
  PartLosses& losses;
  std::function<void(int64_t index, const MicroBatch& batch, std::span<const double> nats)> take;
};

struct Scorer {
  ShardedModel& model;
  Tally& tally;
  const Mesh& mesh;
  float label_smoothing = 0;
  StopVote* stop = nullptr;

  // Collective. The loss of every micro-batch of the plan, or nothing if the ranks voted to stop on the way.
  std::optional<Totals> score(const BatchPlan& plan, const std::string& name,
                              const Breakdown* breakdown = nullptr) const;
};

}  // namespace weft
