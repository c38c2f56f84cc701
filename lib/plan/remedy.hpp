#pragma once

#include "plan/forecast.hpp"

// The search for the flags with which a run fits a cluster and is fastest on it.
namespace weft {

// Changes to a command line, and the run that they give.
struct Remedy {
  std::vector<std::string> flags;    // to add at its end
  std::vector<std::string> without;  // to take out
  RunShape run;
  Footprint footprint;
  Forecast forecast;

  // "--shard-size 8 --checkpoint-activations, without --no-reshard-after-forward"
  std::string text() const;
};

// An estimate that is at most this many times another counts as equally fast.
inline constexpr double kAsFast = 1.03;

// Ways for `run` to fit, by its shard size, units, resharding, recomputation, offload, context and expert parallelism,
// a state in bf16 and smaller micro-batches. All keep the model and the size of an update. Their flags are the changes
// from `asked`, and always name a shard size.
std::vector<Remedy> ways_to_fit(const Planner& planner, const Speeds& speeds, const RunShape& asked,
                                const RunShape& run);

// Whether there is such a way with all ranks in one group. Much quicker than finding them.
bool can_fit(const Planner& planner, const RunShape& run);

// Of the ways that are as fast as any, the one that changes least, and then the one nearest to a replica on each node.
std::optional<Remedy> fastest_of(const std::vector<Remedy>& ways, const Cluster& cluster);

// The same among those that leave a tenth of the memory free, if any does.
std::optional<Remedy> best_of(std::vector<Remedy> ways, const Cluster& cluster);

// Micro-batches of `samples` of the longest samples, and as many more of them as keeps an update's size.
RunShape with_samples(RunShape run, int64_t samples, int ranks);

}  // namespace weft
