#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>

#include "kernels/cpu/blocks.hpp"
#include "kernels/cpu/cpu_device.hpp"
#include "kernels/token_rank.hpp"

// A token has few logits beside its experts' matmuls, so nothing here needs vectors.
namespace weft::cpu {
namespace {

constexpr int64_t kWorkPerLogit = 64;  // mostly its exponential

// Tiny results are zero, which keeps the matmuls that follow clear of subnormal numbers. NaN stays NaN.
float exponential(float x) {
  return x < -50 ? 0 : std::exp(x);
}

Tensor fp32_row(std::span<float> values) {
  return fp32_matrix(values.data(), 1, std::ssize(values));
}

// A thread's scratch memory.
struct RouterScratch {
  static int64_t floats(int64_t experts) { return 5 * experts; }

  RouterScratch(float* scratch, size_t experts)
      : sums(reinterpret_cast<int64_t*>(scratch), experts),
        ranks(reinterpret_cast<TokenRank*>(scratch + 2 * experts), experts),
        values(scratch + 4 * experts, experts) {}

  std::span<int64_t> sums;
  std::span<TokenRank> ranks;
  std::span<float> values;
};

// Writes a token's experts, weights and statistics, and adds to the sums of probabilities.
void choose(const Routing& routing, ConstTensor logits, int64_t token, const RouterScratch& scratch) {
  const auto& [sums, ranks, values] = scratch;
  const int64_t active = routing.experts.cols;
  convert(fp32_row(values), logits.row_range(token, 1));
  for (int32_t expert = 0; expert < logits.cols; ++expert) ranks[expert] = token_rank(values[expert], expert);
  std::ranges::partial_sort(ranks, ranks.begin() + active, std::greater{});
  const float largest = ranked_logit(ranks.front());
  for (float& value : values) value = exponential(value - largest);
  const float inverse = 1 / std::accumulate(values.begin(), values.end(), 0.0F);
  for (int64_t expert = 0; std::isfinite(inverse) && expert < logits.cols; ++expert)
    sums[expert] += static_cast<int64_t>(values[expert] * inverse * kProbabilityScale);
  routing.stats.as<float>()[2 * token] = largest;
  routing.stats.as<float>()[2 * token + 1] = inverse;

  float chosen = 0;
  for (const TokenRank rank : ranks.first(active)) chosen += values[ranked_id(rank)];
  const float scale = routing.renormalises && std::isfinite(inverse) ? 1 / chosen : inverse;
  for (int64_t k = 0; k < active; ++k) {
    routing.experts.as<int32_t>()[token * active + k] = ranked_id(ranks[k]);
    routing.weights.as<float>()[token * active + k] = values[ranked_id(ranks[k])] * scale;
  }
}

// A counting sort. `next` is scratch memory.
void sort_by_expert(const Routing& routing, std::span<int64_t> counts, std::span<int64_t> next) {
  const std::span experts(routing.experts.as<int32_t>(), routing.experts.size());
  for (const int32_t expert : experts) ++counts[expert];
  std::exclusive_scan(counts.begin(), counts.end(), next.begin(), int64_t{0});
  for (int64_t token = 0, choice = 0; token < routing.experts.rows; ++token) {
    for (int64_t k = 0; k < routing.experts.cols; ++k, ++choice) {
      const int64_t place = next[experts[choice]]++;
      routing.places.as<int32_t>()[choice] = static_cast<int32_t>(place);
      routing.sorted_tokens.as<int32_t>()[place] = static_cast<int32_t>(token);
      routing.sorted_weights.as<float>()[place] = routing.weights.as<float>()[choice];
    }
  }
}

}  // namespace

void CpuDevice::route(const Routing& routing, Tensor usage, ConstTensor logits) {
  const int64_t experts = logits.cols;
  team_.reserve(RouterScratch::floats(experts));
  const int workers = team_.run(kWorkPerLogit * logits.size(), [&](Worker worker) {
    const RouterScratch scratch(worker.scratch, experts);
    std::ranges::fill(scratch.sums, 0);
    const Range tokens = worker.share(logits.rows);
    for (int64_t token = tokens.begin; token < tokens.end; ++token) choose(routing, logits, token, scratch);
  });
  const std::span all(usage.as<int64_t>(), 2 * experts);
  const std::span sums = all.subspan(experts);
  std::ranges::fill(all, 0);
  for (int worker = 0; worker < workers; ++worker)
    std::ranges::transform(RouterScratch(team_.scratch(worker), experts).sums, sums, sums.begin(), std::plus());
  sort_by_expert(routing, all.first(experts), RouterScratch(team_.scratch(0), experts).sums);
}

// A softmax p passes a gradient g on as p (g - the mean of g under p). Renormalised weights are the softmax of the
// chosen logits alone, so their mean then reaches no other.
void CpuDevice::route_backward(Tensor logits, const Routing& routing, ConstTensor d_weights,
                               ConstTensor d_probabilities) {
  const int64_t active = routing.experts.cols;
  const float* const of_probabilities = d_probabilities.as<float>();
  team_.reserve(logits.cols);
  team_.run(kWorkPerLogit * logits.size(), [&](Worker worker) {
    const std::span values(worker.scratch, logits.cols);
    const Range tokens = worker.share(logits.rows);
    for (int64_t token = tokens.begin; token < tokens.end; ++token) {
      const float* const stats = routing.stats.as<float>() + 2 * token;
      const float* const weights = routing.weights.as<float>() + token * active;
      const auto of_weight = [&](int64_t k) {
        return d_weights.as<float>()[routing.places.as<int32_t>()[token * active + k]];
      };
      float chosen_mean = 0;
      for (int64_t k = 0; k < active; ++k) chosen_mean += weights[k] * of_weight(k);
      convert(fp32_row(values), logits.row_range(token, 1));
      for (float& value : values) value = exponential(value - stats[0]) * stats[1];
      const float mean =
          std::inner_product(values.begin(), values.end(), of_probabilities, routing.renormalises ? 0 : chosen_mean);
      for (int64_t expert = 0; expert < logits.cols; ++expert) values[expert] *= of_probabilities[expert] - mean;
      for (int64_t k = 0; k < active; ++k) {
        values[routing.experts.as<int32_t>()[token * active + k]] +=
            weights[k] * (of_weight(k) - (routing.renormalises ? chosen_mean : 0));
      }
      convert(logits.row_range(token, 1), fp32_row(values));
    }
  });
}

}  // namespace weft::cpu
