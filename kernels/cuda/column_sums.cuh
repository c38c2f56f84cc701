#pragma once

#include "kernels/cuda/threads.cuh"
#include "kernels/gpu_sizes.hpp"

// Sums down the columns of a matrix within one kernel, for the gradients of biases and gains. The columns are cut into
// tiles and the rows into parts, and a block takes one part of one tile. The parts' sums are added in a tree, each
// node by the last of its blocks to arrive. No block waits, and the order of the terms is fixed.
namespace weft::cuda {

inline constexpr int kSumFanIn = 16;

// kSets sums for each column, such as a gain's gradient and a bias's.
template <int kSets>
struct ColumnSums {
  float* results[kSets];
  bool overwrite;
  Matrix<float> partial;  // [parts, kSets * cols]
  unsigned* arrivals;     // one for each block, zero before and after the kernel
  int cols;
};

// As many parts as are wanted, and as the counters allow. A single part needs none.
inline int64_t column_parts(int64_t wanted, int64_t tiles) {
  return std::clamp<int64_t>(kArrivalCounters / tiles, 1, wanted);
}

// Whether this is the last of so many blocks to call. If so, it sees all that they wrote before their calls: the
// barriers extend one thread's fences to its block. The whole block must call it.
__device__ __forceinline__ bool arrives_last(unsigned* arrivals, int blocks) {
  __syncthreads();
  bool last = false;
  if (threadIdx.x == 0 && threadIdx.y == 0) {
    __threadfence();
    last = atomicAdd(arrivals, 1U) + 1 == static_cast<unsigned>(blocks);
    if (last) *arrivals = 0;
    __threadfence();
  }
  return __syncthreads_or(last ? 1 : 0) != 0;
}

// Each thread brings its sums of the N columns from `col` on. The part is blockIdx.x and the tile blockIdx.y. The
// whole block must call it.
template <int kSets, int N>
__device__ __forceinline__ void finish_column_sums(const ColumnSums<kSets>& to, Floats<N> (&sums)[kSets], int col) {
  const int count = to.cols - col;
  const auto add_up_teams = [&] {
#pragma unroll
    for (Floats<N>& sum : sums) sum = sum_over_teams(sum);
  };
  const auto add_from = [&](const float* from, Floats<N>& sum) {
    const Floats<N> terms = load<N>(from, count);
#pragma unroll
    for (int i = 0; i < N; ++i) sum[i] += terms[i];
  };

  add_up_teams();
  unsigned* arrivals = to.arrivals + size_t{blockIdx.y} * gridDim.x;
  auto part = static_cast<int>(blockIdx.x);
  // A node's sum takes the row of its first part.
#pragma unroll 1
  for (int parts = static_cast<int>(gridDim.x), spacing = 1; parts > 1; spacing *= kSumFanIn) {
    const auto place = [&](int of_part, int set) {
      return to.partial.at(int64_t{of_part} * spacing, int64_t{set} * to.cols + col);
    };
#pragma unroll
    for (int set = 0; set < kSets; ++set) {
      if (threadIdx.y == 0) store(place(part, set), count, sums[set]);
      sums[set] = {};
    }
    const int node = part / kSumFanIn;
    const int first = node * kSumFanIn;
    const int end = min(first + kSumFanIn, parts);
    if (!arrives_last(arrivals + node, end - first)) return;

#pragma unroll 2
    for (int term = first + static_cast<int>(threadIdx.y); term < end; term += static_cast<int>(blockDim.y)) {
#pragma unroll
      for (int set = 0; set < kSets; ++set) add_from(place(term, set), sums[set]);
    }
    add_up_teams();
    part = node;
    parts = (parts + kSumFanIn - 1) / kSumFanIn;
    arrivals += parts;
  }

  if (threadIdx.y != 0) return;
#pragma unroll
  for (int set = 0; set < kSets; ++set) {
    if (!to.overwrite) add_from(to.results[set] + col, sums[set]);
    store(to.results[set] + col, count, sums[set]);
  }
}

}  // namespace weft::cuda
