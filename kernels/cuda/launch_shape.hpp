#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <initializer_list>

#include "kernels/tensor.hpp"

namespace weft {

struct LaunchShape {
  dim3 grid;
  dim3 block;
  size_t shared_bytes = 0;  // dynamic shared memory, on top of the kernel's static
};

// A kernel's stream, and the tensors that it reads and writes. The emulator adds up their sizes to give an update's
// traffic.
struct LaunchOn {
  using Tensors = std::initializer_list<ConstTensor>;

  LaunchOn(cudaStream_t on, Tensors reads = {}, Tensors writes = {}) : stream(on) {
    for (const ConstTensor& tensor : reads) bytes_read += tensor.bytes();
    for (const ConstTensor& tensor : writes) bytes_written += tensor.bytes();
  }

  cudaStream_t stream;
  int64_t bytes_read = 0;
  int64_t bytes_written = 0;
};

// The part of launch() that needs no CUDA compiler. False if the grid is empty, so that there is nothing to launch.
bool prepare_launch(const void* kernel, const LaunchShape& shape);

}  // namespace weft
