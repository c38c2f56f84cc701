#pragma once

#include "plan/remedy.hpp"

// What `weft plan` recommends, and what `weft train` says when it lacks the memory.
namespace weft {

// The fastest way for the run as it is that leaves a tenth of the memory free, or else the fastest that fits.
std::optional<Remedy> recommend(const Planner& planner, const Speeds& speeds, const RunShape& run);

struct RunAdvice {
  RunAdvice(const Planner& planner, const Speeds& speeds, const RunShape& run);

  // Sentences that say what would fit.
  std::string cures() const;

  std::optional<Remedy> recommended;
  std::optional<Remedy> fastest;       // if a way that leaves less room is clearly faster
  std::optional<Remedy> sixteen_bits;  // for a run in fp32 that does not fit, or that is clearly slower on its GPUs

  // Only if nothing is recommended. Each goes no further than it must, and is absent if it cannot help.
  std::optional<Remedy> shorter_samples;
  std::optional<std::pair<int64_t, Remedy>> more_nodes;
  std::optional<Remedy> fewer_layers;
};

}  // namespace weft
