#include "kernels/cuda/cuda_device.hpp"
#include "kernels/cuda/ranks.cuh"

// A warp chooses a token's experts. Then a block for each expert finds its tokens, so the sort needs no atomics.
namespace weft::cuda {
namespace {

constexpr int64_t kMaxSortThreads = 512;

// A Routing as kernels see it.
struct Routes {
  explicit Routes(const Routing& routing)
      : experts(routing.experts),
        weights(routing.weights),
        places(routing.places),
        stats(routing.stats),
        sorted_tokens(routing.sorted_tokens.as<int32_t>()),
        sorted_weights(routing.sorted_weights.as<float>()),
        tokens(to_int(routing.experts.rows)),
        active(to_int(routing.experts.cols)),
        renormalises(routing.renormalises) {}

  __device__ float probability(int64_t token, float logit) const {
    return expf(logit - *stats.at(token, 0)) * *stats.at(token, 1);
  }

  Matrix<int32_t> experts;
  Matrix<float> weights;
  Matrix<int32_t> places;
  Matrix<float> stats;
  int32_t* sorted_tokens;
  float* sorted_weights;
  int tokens;
  int active;
  bool renormalises;
};

template <class T>
__device__ __forceinline__ float element(const T* at) {
  return load<kPackSize<T>>(at, 1)[0];
}

template <class T>
__global__ void choose_experts(Routes routes, Matrix<const T> logits, int experts) {
  constexpr int N = kPackSize<T>;
  const int64_t token = row_of_warp();
  if (token >= routes.tokens) return;
  const T* const row = logits.at(token, 0);
  const auto lane = static_cast<int>(threadIdx.x);
  TokenRank winner = ~TokenRank{0};
  float largest = 0;
  float chosen = 0;
  for (int k = 0; k < routes.active; ++k) {
    winner = best_of_warp(best_below(winner, row, experts, lane * N, kWarpSize * N));
    if (k == 0) largest = ranked_logit(winner);
    const float exponential = expf(ranked_logit(winner) - largest);
    chosen += exponential;
    if (k % kWarpSize != lane) continue;
    *routes.experts.at(token, k) = ranked_id(winner);
    *routes.weights.at(token, k) = exponential;
  }
  float total = 0;
  for (int expert = lane; expert < experts; expert += kWarpSize) total += expf(element(row + expert) - largest);
  const float inverse = 1 / reduce_lanes(total, Add{});
  const float scale = routes.renormalises && inverse > 0 ? 1 / chosen : inverse;
  for (int k = lane; k < routes.active; k += kWarpSize) *routes.weights.at(token, k) *= scale;
  if (lane < 2) *routes.stats.at(token, lane) = lane == 0 ? largest : inverse;
}

// Each thread has a run of tokens. Its rows follow those of all lower experts, and those of the threads before it.
template <class T>
__global__ void __launch_bounds__(kMaxSortThreads)
    sort_by_expert(Routes routes, Matrix<int64_t> usage, Matrix<const T> logits) {
  struct Found {
    int lower;
    int own;
    int64_t probability;
  };
  __shared__ Found of_thread[kMaxSortThreads];
  const auto expert = static_cast<int>(blockIdx.x);
  const int64_t first = int64_t{routes.tokens} * threadIdx.x / blockDim.x;
  const int64_t end = int64_t{routes.tokens} * (threadIdx.x + 1) / blockDim.x;
  Found found{};
  for (int64_t token = first; token < end; ++token) {
    for (int k = 0; k < routes.active; ++k) {
      const int chosen = *routes.experts.at(token, k);
      found.lower += chosen < expert ? 1 : 0;
      found.own += chosen == expert ? 1 : 0;
    }
    const float probability = routes.probability(token, element(logits.at(token, expert)));
    if (probability > 0) found.probability += static_cast<int64_t>(probability * kProbabilityScale);
  }
  of_thread[threadIdx.x] = found;
  __syncthreads();

  Found all{};
  int place = 0;
  for (unsigned thread = 0; thread < blockDim.x; ++thread) {
    place += of_thread[thread].lower + (thread < threadIdx.x ? of_thread[thread].own : 0);
    all.own += of_thread[thread].own;
    all.probability += of_thread[thread].probability;
  }
  if (threadIdx.x < 2) *usage.at(threadIdx.x, expert) = threadIdx.x == 0 ? all.own : all.probability;
  for (int64_t token = first; token < end; ++token) {
    for (int k = 0; k < routes.active; ++k) {
      if (*routes.experts.at(token, k) != expert) continue;
      *routes.places.at(token, k) = place;
      routes.sorted_tokens[place] = static_cast<int32_t>(token);
      routes.sorted_weights[place++] = *routes.weights.at(token, k);
    }
  }
}

// The arithmetic is explained in cpu/route.cpp.
template <class T>
__global__ void differentiate_logits(Matrix<T> logits, Routes routes, const float* d_weights,
                                     const float* d_probabilities, int experts) {
  constexpr int N = kPackSize<T>;
  const int64_t token = row_of_warp();
  if (token >= routes.tokens) return;
  const auto lane = static_cast<int>(threadIdx.x);
  const auto of_weight = [&](int k) { return d_weights[*routes.places.at(token, k)]; };
  const auto probability = [&](int expert) { return routes.probability(token, element(logits.at(token, expert))); };
  float chosen_mean = 0;
  for (int k = lane; k < routes.active; k += kWarpSize) chosen_mean += *routes.weights.at(token, k) * of_weight(k);
  chosen_mean = reduce_lanes(chosen_mean, Add{});
  float mean = 0;
  for (int expert = lane; expert < experts; expert += kWarpSize) mean += probability(expert) * d_probabilities[expert];
  mean = reduce_lanes(mean, Add{}) + (routes.renormalises ? 0 : chosen_mean);
  for (int expert = lane; expert < experts; expert += kWarpSize) {
    Floats<N> gradient{{probability(expert) * (d_probabilities[expert] - mean)}};
    for (int k = 0; k < routes.active; ++k) {
      if (*routes.experts.at(token, k) == expert)
        gradient[0] += *routes.weights.at(token, k) * (of_weight(k) - (routes.renormalises ? chosen_mean : 0));
    }
    store(logits.at(token, expert), 1, gradient);
  }
}

}  // namespace

void CudaDevice::route(const Routing& routing, Tensor usage, ConstTensor logits) {
  const int64_t threads = std::min(round_up(ceil_div(logits.rows, 4), kWarpSize), kMaxSortThreads);
  with_float_type(logits.dtype, [&]<class T>(T) {
    launch(choose_experts<T>, warp_grid(logits.rows), {stream(), {logits}, {routing.experts, routing.weights}},
           Routes(routing), Matrix<const T>(logits), to_int(logits.cols));
    launch(sort_by_expert<T>, {extent(logits.cols), extent(threads)},
           {stream(), {logits, routing.experts}, {routing.places, routing.sorted_tokens, routing.sorted_weights}},
           Routes(routing), Matrix<int64_t>(usage), Matrix<const T>(logits));
  });
}

void CudaDevice::route_backward(Tensor logits, const Routing& routing, ConstTensor d_weights,
                                ConstTensor d_probabilities) {
  with_float_type(logits.dtype, [&]<class T>(T) {
    launch(differentiate_logits<T>, warp_grid(logits.rows), {stream(), {logits, d_weights}, {logits}},
           Matrix<T>(logits), Routes(routing), d_weights.as<float>(), d_probabilities.as<float>(), to_int(logits.cols));
  });
}

}  // namespace weft::cuda
