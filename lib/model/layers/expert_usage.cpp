#include "model/layers/expert_usage.hpp"

#include <algorithm>
#include <numeric>

namespace weft {

ExpertUsage::ExpertUsage(const StackSpec& stack, Device& device, Arena& arena)
    : device_(device),
      experts_(stack.experts()),
      layers_(stack.blocks_with_experts()),
      coefficient_(stack.balance_loss),
      on_device_(arena.take(Use::scratch, DType::i64, 2, experts_)),
      on_host_(arena.take(Use::scratch, DType::i64, layers_, 2 * experts_, Memory::pinned)),
      d_probabilities_(arena.take(Use::scratch, DType::f32, 1, experts_)),
      d_probabilities_on_host_(arena.take(Use::scratch, DType::f32, 1, experts_, Memory::pinned)),
      offsets_(layers_ * (experts_ + 1)) {}

void ExpertUsage::read(int64_t layer, bool has_tokens) {
  const std::span<int64_t> usage = usage_of(layer);
  if (has_tokens) {
    device_.download(usage.data(), on_device_);
    device_.synchronize();
  } else {
    std::ranges::fill(usage, 0);
  }
  std::partial_sum(usage.begin(), usage.begin() + experts_, offsets_.begin() + layer * (experts_ + 1) + 1);
}

void ExpertUsage::finish(const DeviceBatch& batch, TokenExchange* context, ExpertSums* sums,
                         std::optional<float> gradient_scale) {
  // C, then the micro-batch's tokens, and those of them that count in the loss. These three describe the whole
  // micro-batch, so ranks that share one must sum them. All else is this rank's part.
  std::vector<int64_t> whole(experts_);
  std::vector<double> probabilities(experts_);
  if (sums != nullptr) sums->load.resize(layers_ * experts_);
  for (int64_t layer = 0; layer < layers_; ++layer) {
    const std::span<const int64_t> usage = usage_of(layer);
    for (int64_t expert = 0; expert < experts_; ++expert) {
      whole[expert] += usage[expert];
      probabilities[expert] += static_cast<double>(usage[experts_ + expert]) / kProbabilityScale;
      if (sums != nullptr) sums->load[layer * experts_ + expert] += usage[expert];
    }
  }
  whole.insert(whole.end(), {batch.tokens, batch.targets.cols});
  if (context != nullptr) context->sum(whole);
  if (batch.tokens == 0) return;

  const auto rows = static_cast<double>(layers_ * whole[experts_]);
  const double per_count = static_cast<double>(experts_ * whole[experts_ + 1]) / (rows * rows);
  double loss = 0;
  for (int64_t expert = 0; expert < experts_; ++expert) {
    const double slope = per_count * static_cast<double>(whole[expert]);
    loss += slope * probabilities[expert];
    // The last upload from here is over, since read() has waited after it.
    d_probabilities_on_host_.as<float>()[expert] =
        static_cast<float>(gradient_scale.value_or(0) * coefficient_ * slope);
  }
  if (sums != nullptr) sums->balance_loss.add(static_cast<float>(loss));
  if (gradient_scale) device_.upload(d_probabilities_, d_probabilities_on_host_.data);
}

}  // namespace weft
