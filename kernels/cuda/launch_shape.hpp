#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>

namespace weft {

struct LaunchShape {
  dim3 grid;
  dim3 block;
  size_t shared_bytes = 0;  // dynamic shared memory, on top of the kernel's static
};

// The part of launch() that needs no CUDA compiler. False if the grid is empty, so that there is nothing to launch.
bool prepare_launch(const void* kernel, const LaunchShape& shape);

}  // namespace weft
