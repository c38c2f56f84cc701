#pragma once

#include <cfloat>

#include "kernels/cuda/tensor_cores.cuh"
#include "kernels/cuda/threads.cuh"

namespace weft::cuda {

// What a thread has seen of a row of logits.
struct RowSummary {
  template <int N>
  __device__ __forceinline__ void add(Floats<N> logits, int count) {
#pragma unroll
    for (int i = 0; i < N; ++i) total += logits[i];
    if (count < N) {
#pragma unroll
      for (int i = 0; i < N; ++i) logits[i] = i < count ? logits[i] : -INFINITY;
    }
    float largest = max;
#pragma unroll
    for (int i = 0; i < N; ++i) largest = fmaxf(largest, logits[i]);
    rebase(largest);
#pragma unroll
    for (int i = 0; i < N; ++i) exponentials += fast_exp2((logits[i] - max) * kLog2E);
  }

  __device__ __forceinline__ void rebase(float new_max) {
    exponentials *= fast_exp2((max - new_max) * kLog2E);
    max = new_max;
  }

  float max = -FLT_MAX;
  float exponentials = 0;  // the sum of exp(logit - max)
  float total = 0;
};

}  // namespace weft::cuda
