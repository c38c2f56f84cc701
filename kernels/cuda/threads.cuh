#pragma once

#include "kernels/cuda/pack.cuh"

// How threads share out a matrix, and add up their results in a fixed order.
namespace weft::cuda {

inline constexpr int kWarpSize = 32;
inline constexpr unsigned kAllLanes = 0xFFFFFFFFU;
inline constexpr float kLog2E = 1.4426950408889634F;

// Calls visit(row, col, count) for this thread's packs, each of which has `count` <= N elements inside the matrix.
template <int N, class Visit>
__device__ __forceinline__ void for_each_pack(int64_t rows, int64_t cols, Visit visit) {
  const int64_t col = (int64_t{blockIdx.x} * blockDim.x + threadIdx.x) * N;
  if (col >= cols) return;
  const int count = cols - col < N ? static_cast<int>(cols - col) : N;
#pragma unroll 1
  for (int64_t row = int64_t{blockIdx.y} * blockDim.y + threadIdx.y; row < rows;
       row += int64_t{gridDim.y} * blockDim.y) {
    visit(row, col, count);
  }
}

// A launch with a warp for each row, and this thread's row, which may be past the last.
inline LaunchShape warp_grid(int64_t rows) {
  constexpr int64_t kWarps = 8;
  return {extent(ceil_div(rows, kWarps)), extent(kWarpSize, kWarps)};
}
__device__ __forceinline__ int64_t row_of_warp() {
  return int64_t{blockIdx.x} * blockDim.y + threadIdx.y;
}

struct Add {
  __device__ float operator()(float a, float b) const { return a + b; }
};

struct Max {
  __device__ float operator()(float a, float b) const { return fmaxf(a, b); }
};

// Combines the values of each run of kLanes lanes, and gives all of them the same result.
template <int kLanes = kWarpSize, class Combine>
__device__ __forceinline__ float reduce_lanes(float value, Combine combine) {
#pragma unroll
  for (int distance = kLanes / 2; distance > 0; distance /= 2) {
    value = combine(value, __shfl_xor_sync(kAllLanes, value, distance));
  }
  return value;
}

// A team is the threads that share threadIdx.y: a whole number of warps. This combines the values of each team, and
// gives all its threads the same result. The whole block must call it.
template <int N, class Combine>
__device__ __forceinline__ Floats<N> reduce_team(Floats<N> values, Combine combine) {
#pragma unroll
  for (int i = 0; i < N; ++i) values[i] = reduce_lanes(values[i], combine);
  if (blockDim.x == kWarpSize) return values;

  __shared__ Floats<N> of_warp[kWarpSize];
  const unsigned warps = blockDim.x / kWarpSize;
  Floats<N>* team = of_warp + size_t{threadIdx.y} * warps;
  if (threadIdx.x % kWarpSize == 0) team[threadIdx.x / kWarpSize] = values;
  __syncthreads();
  values = team[0];
  for (unsigned warp = 1; warp < warps; ++warp) {
#pragma unroll
    for (int i = 0; i < N; ++i) values[i] = combine(values[i], team[warp][i]);
  }
  __syncthreads();
  return values;
}

// Integer sums do not depend on the order in which they arrive.
__device__ __forceinline__ void atomic_add(int64_t* sum, int64_t term) {
  using Word = unsigned long long;
  if (term != 0) atomicAdd(reinterpret_cast<Word*>(sum), static_cast<Word>(term));
}

}  // namespace weft::cuda
