#pragma once

#include "comm/backend.hpp"
#include "kernels/arena.hpp"

// Flat arrays for Backend::state_device(): on the device, or with offload in host memory.
namespace weft {

inline Tensor take_state(Arena& arena, const Backend& backend, Use use, DType dtype, int64_t size) {
  return backend.offloads() ? arena.take_on_host(use, dtype, size) : arena.take(use, dtype, 1, size);
}

// One that a CopyLane may copy from and to.
inline Tensor take_streamed(Arena& arena, const Backend& backend, Use use, DType dtype, int64_t size) {
  return arena.take(use, dtype, 1, size, backend.offloads() ? Memory::pinned : Memory::device);
}

}  // namespace weft
