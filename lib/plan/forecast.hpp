#pragma once

#include "plan/planner.hpp"
#include "plan/rates.hpp"

namespace weft {

// A smaller micro-batch cannot keep a GPU busy, and is taken to need as long as one of this size.
inline constexpr int64_t kTokensToFillGpu = 1024;

// An update's traffic, in bytes that all ranks together send, and a rough model of its time.
struct Forecast {
  int64_t batches = 0;
  double inside_nodes = 0;
  double between_nodes = 0;
  double offloaded = 0;  // between hosts and GPUs, both ways

  // The first three overlap, and so does the fourth with the last backward pass, unless it is that of merges. The
  // second and the fourth share the links, so they do not hide each other.
  double compute_seconds = 0;
  double shard_seconds = 0;
  double offload_seconds = 0;
  double replica_seconds = 0;
  double optimizer_seconds = 0;  // its passes over memory
  double muon_seconds = 0;       // the slowest group's matmuls and exchanges, which nothing hides
  double exchange_seconds = 0;   // of tokens along the mesh's axes, which nothing hides either
  double seconds = 0;
};

Forecast forecast(const RunShape& run, const Footprint& footprint, const Cluster& cluster, const Rates& rates);

// In a shared folder, at its largest, and without its header.
int64_t checkpoint_bytes(const RunShape& run, const Footprint& footprint);

}  // namespace weft
