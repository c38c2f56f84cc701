#pragma once

#include "kernels/cuda/threads.cuh"

// Sums down the columns of a matrix, for the gradients of biases and gains. The rows are cut into parts. A kernel
// leaves each part's sums in a row of its own, and add_up_parts() adds those in a fixed order. It is a second launch,
// since the last blocks of the first would do the same one after another, behind memory fences.
namespace weft::cuda {

// Adds the `sums` of the teams of a block, which has at most kThreads threads and whose threads have N neighbouring
// columns each. Writes the first `count` of the block's columns. The whole block must call it.
template <int kThreads, int N>
__device__ __forceinline__ void store_part(float* to, int count, const Floats<N>& sums) {
  __shared__ float of_team[kThreads * N];
  const auto width = static_cast<int>(blockDim.x) * N;
  const auto thread = static_cast<int>(threadIdx.y * blockDim.x + threadIdx.x);
  __syncthreads();
#pragma unroll
  for (int i = 0; i < N; ++i) of_team[thread * N + i] = sums[i];
  __syncthreads();
  for (int col = thread; col < min(width, count); col += static_cast<int>(blockDim.x * blockDim.y)) {
    float total = 0;
    for (int team = 0; team < static_cast<int>(blockDim.y); ++team) total += of_team[team * width + col];
    to[col] = total;
  }
}

// One or two fp32[1, C], whose parts lie side by side in `parts`.
struct ColumnSums {
  Tensor first;
  Tensor second;
  bool overwrite = false;
};

void add_up_parts(cudaStream_t stream, const ColumnSums& sums, ConstTensor parts);

}  // namespace weft::cuda
