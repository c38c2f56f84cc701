#include "infer/sampler.hpp"

#include <cmath>
#include <numeric>
#include <vector>

namespace weft {

int32_t choose_token(std::span<const float> logits, const SamplingOptions& options, uint64_t random) {
  const auto best = std::ranges::max_element(logits);
  if (!std::isfinite(*best) || std::ranges::any_of(logits, [](float logit) { return std::isnan(logit); })) {
    throw Error("the model's output is not finite. Its weights have diverged, or they overflow this precision.");
  }
  if (!options.sampling) return static_cast<int32_t>(best - logits.begin());

  std::vector<int32_t> ids(logits.size());
  std::iota(ids.begin(), ids.end(), 0);
  if (options.top_k > 0 || options.top_p > 0) {
    const auto kept = options.top_k > 0 ? std::min(options.top_k, std::ssize(ids)) : std::ssize(ids);
    std::ranges::partial_sort(ids, ids.begin() + kept, {}, [&](int32_t id) { return std::pair(-logits[id], id); });
    ids.resize(kept);
  }
  std::vector<double> cumulative(ids.size());
  double total = 0;
  for (size_t i = 0; i < ids.size(); ++i) {
    total += std::exp((logits[ids[i]] - *best) / options.temperature);
    cumulative[i] = total;
  }
  if (options.top_p > 0) total = *std::ranges::lower_bound(cumulative, options.top_p * total);
  const double point = static_cast<double>(random >> 11) * 0x1p-53 * total;
  return ids[std::ranges::upper_bound(cumulative, point) - cumulative.begin()];
}

}  // namespace weft
