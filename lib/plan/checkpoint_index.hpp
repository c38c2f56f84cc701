#pragma once

#include <algorithm>

#include "kernels/arena.hpp"
#include "model/parameters.hpp"

namespace weft {

// Adds to an arena that only counts what a rank holds while it writes or reads a checkpoint's index. That matters only
// for a mixture of experts, which has thousands of tensors. The figures are measured.
inline void count_checkpoint_index(Arena& counter, const ParameterTable& table) {
  constexpr int64_t kTensorsInProgram = 512;  // which program_bytes_from_now() allows for
  constexpr int64_t kCachedByHdf5 = 6 << 10;  // for each tensor with its moments, until the cache is full
  constexpr int64_t kFullCache = 27 << 20;
  constexpr int64_t kListedByWriter = 400;
  const int64_t tensors = std::ssize(table.parameters()) - kTensorsInProgram;
  if (tensors <= 0) return;
  const int64_t bytes = std::min(tensors * kCachedByHdf5, kFullCache) + tensors * kListedByWriter;
  counter.take_on_host(Use::scratch, DType::f32, bytes / size_of(DType::f32));
}

}  // namespace weft
