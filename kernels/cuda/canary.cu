#include "kernels/cuda/canary.hpp"

#include "kernels/cuda/launch.cuh"

namespace weft {
namespace {

__global__ void canary() {}

}  // namespace

void launch_canary(cudaStream_t stream) {
  launch(canary, {.grid = 1, .block = 1}, stream);
}

}  // namespace weft
