#pragma once

#include <cuda_runtime.h>

#include "kernels/cuda/check.hpp"
#include "kernels/cuda/launch_shape.hpp"

// The only syntax in the back end that is not C++. The emulator replaces this header, so always include it by its
// full path.
namespace weft {

// Queues kernel(args...). An empty grid launches nothing.
template <class... Params, class... Args>
void launch(void (*kernel)(Params...), const LaunchShape& shape, const LaunchOn& on, const Args&... args) {
  if (!prepare_launch(reinterpret_cast<const void*>(kernel), shape)) return;
  kernel<<<shape.grid, shape.block, shape.shared_bytes, on.stream>>>(args...);
  check_cuda(cudaGetLastError(), "launching a kernel");
}

// The block's LaunchShape::shared_bytes, aligned to 128 bytes.
__device__ inline std::byte* dynamic_shared() {
  extern __shared__ __align__(128) unsigned char bytes[];
  return reinterpret_cast<std::byte*>(bytes);
}

}  // namespace weft
