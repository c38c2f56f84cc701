#pragma once

#include "kernels/cuda/threads.cuh"
#include "kernels/token_rank.hpp"

// The search for the largest entries of a row.
namespace weft::cuda {

__device__ __forceinline__ TokenRank higher(TokenRank a, TokenRank b) {
  return a < b ? b : a;
}

__device__ __forceinline__ TokenRank best_of_warp(TokenRank rank) {
#pragma unroll
  for (int distance = kWarpSize / 2; distance > 0; distance /= 2) {
    rank = higher(rank, __shfl_xor_sync(kAllLanes, rank, distance));
  }
  return rank;
}

// The best rank below `limit` in the packs at first, first + step, ..., or 0.
template <class T>
__device__ __forceinline__ TokenRank best_below(TokenRank limit, const T* row, int cols, int first, int step) {
  constexpr int N = kPackSize<T>;
  TokenRank best = 0;
  for (int col = first; col < cols; col += step) {
    const Floats<N> values = load<N>(row + col, cols - col);
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const TokenRank rank = token_rank(values[i], col + i);
      if (col + i < cols && rank < limit) best = higher(best, rank);
    }
  }
  return best;
}

}  // namespace weft::cuda
