#pragma once

#include "comm/world.hpp"
#include "kernels/arena.hpp"

namespace weft {

// Collective. Given an arena that has counted this rank's buffers, logs what the fullest rank will hold and returns
// its peak: resident memory on a CPU, or device memory. Throws if some node has too little memory for its ranks.
int64_t plan_memory(const Arena& counted, const Device& device, const World& world);

// Collective. The same figure as measured, for the fullest rank.
int64_t peak_memory(const Arena& arena, const Device& device, const World& world);

}  // namespace weft
