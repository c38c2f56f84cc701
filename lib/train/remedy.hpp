#pragma once

#include "train/planner.hpp"

// How to make a run fit. Only a smaller model changes what it computes, beyond rounding.
namespace weft {

// Changes to a command line, and the run that they give.
struct Remedy {
  std::vector<std::string> flags;    // to add at its end
  std::vector<std::string> without;  // to take out
  RunShape run;
  Footprint footprint;

  // "--shard-size 8 --checkpoint-activations, without --no-reshard-after-forward"
  std::string text() const;
};

// The cheapest changes with which the run fits this cluster, always naming the smallest shard size that does. In
// rising cost, they are: larger shards, resharding, recomputation, smaller micro-batches, and offload.
std::optional<Remedy> recommend(const Planner& planner, const RunShape& run);

// For a run that no flags fit into the cluster: the fewest nodes that it could fit, and the most layers that could
// stay. Each is absent if there is no such number.
struct LastResorts {
  std::optional<std::pair<int64_t, Remedy>> more_nodes;
  std::optional<Remedy> fewer_layers;

  std::string text() const;
};
LastResorts last_resorts(const Planner& planner, const RunShape& run);

// Sentences that say whichever of the two applies.
std::string what_would_fit(const Planner& planner, const RunShape& run);

}  // namespace weft
