#include "kernels/cuda/activations.cuh"
#include "kernels/cuda/cuda_device.hpp"
#include "kernels/cuda/ranks.cuh"
#include "kernels/cuda/row_summary.cuh"

// A block takes a row. In one pass its threads find the softmax's normaliser, and each the best token of its own
// packs. One warp then takes the best of those K times, each time searching the winner's packs for its next best.
namespace weft::cuda {
namespace {

constexpr int64_t kMaxThreads = 1024;

struct Ranking {
  Matrix<int32_t> ids;
  Matrix<float> log_probabilities;
  int count;
  float inverse_temperature;
  int given_id;
};

// A soft cap keeps the order, so tokens are ranked without it.
template <class T, bool kCapped>
__global__ void __launch_bounds__(kMaxThreads) rank_row(Ranking out, Matrix<const T> logits, SoftCap<T> cap, int cols) {
  constexpr int N = kPackSize<T>;
  const T* const row = logits.at(blockIdx.x, 0);
  const auto thread = static_cast<int>(threadIdx.x);
  const auto threads = static_cast<int>(blockDim.x);
  const int step = threads * N;
  const auto scaled = [&](float logit) { return __fmul_rn(kCapped ? cap(logit) : logit, out.inverse_temperature); };

  RowSummary summary;
  float best_logit = -INFINITY;
  int best_id = thread * N;
#pragma unroll 2
  for (int col = thread * N; col < cols; col += step) {
    Floats<N> values = load<N>(row + col, cols - col);
#pragma unroll
    for (int i = 0; i < N; ++i) {
      if (col + i < cols && values[i] > best_logit) {
        best_logit = values[i];
        best_id = col + i;
      }
      values[i] = scaled(values[i]);
    }
    summary.add(values, cols - col);
  }
  summary.rebase(reduce_team(Floats<1>{{summary.max}}, Max{})[0]);
  const float log_total = logf(reduce_team(Floats<1>{{summary.exponentials}}, Add{})[0]);
  const auto log_probability = [&](float logit) { return (scaled(logit) - summary.max) - log_total; };

  __shared__ TokenRank of_thread[kMaxThreads];
  of_thread[thread] = best_id < cols ? token_rank(best_logit, best_id) : 0;
  __syncthreads();
  if (thread >= kWarpSize) return;

  // From here on, lane i alone reads and writes the entries i, i + 32, ...
  for (int k = 0; k < out.count; ++k) {
    TokenRank winner = 0;
    for (int other = thread; other < threads; other += kWarpSize) winner = higher(winner, of_thread[other]);
    winner = best_of_warp(winner);
    const int owner = ranked_id(winner) / N % threads;
    const TokenRank next = best_of_warp(best_below(winner, row, cols, owner * N + thread * step, kWarpSize * step));
    if (thread != owner % kWarpSize) continue;
    of_thread[owner] = next;
    *out.ids.at(blockIdx.x, k) = ranked_id(winner);
    *out.log_probabilities.at(blockIdx.x, k) = log_probability(ranked_logit(winner));
  }
  if (thread != 0) return;
  *out.log_probabilities.at(blockIdx.x, out.count) = log_probability(load<N>(row + out.given_id, 1)[0]);
}

}  // namespace

void CudaDevice::top_tokens(TopTokens top, ConstTensor logits, float temperature, int32_t given_id) {
  const Ranking ranking{top.ids, top.log_probabilities, to_int(top.ids.cols), 1 / temperature, given_id};
  with_float_type(logits.dtype, [&]<class T>(T) {
    constexpr int64_t kPerThread = int64_t{4} * kPackSize<T>;
    const int64_t threads = std::min(round_up(ceil_div(logits.cols, kPerThread), kWarpSize), kMaxThreads);
    if (top.soft_cap != 0) {
      launch(rank_row<T, true>, {extent(logits.rows), extent(threads)},
             {stream(), {logits}, {top.ids, top.log_probabilities}}, ranking, Matrix<const T>(logits),
             SoftCap<T>(top.soft_cap), to_int(logits.cols));
    } else {
      launch(rank_row<T, false>, {extent(logits.rows), extent(threads)},
             {stream(), {logits}, {top.ids, top.log_probabilities}}, ranking, Matrix<const T>(logits),
             SoftCap<T>(top.soft_cap), to_int(logits.cols));
    }
  });
}

}  // namespace weft::cuda
