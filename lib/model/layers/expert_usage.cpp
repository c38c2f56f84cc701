#include "model/layers/expert_usage.hpp"

#include <algorithm>
#include <numeric>

namespace weft {

ExpertUsage::ExpertUsage(const StackSpec& stack, Device& device, Arena& arena)
    : device_(device),
      experts_(stack.experts()),
      layers_(stack.blocks_with_experts()),
      pools_(stack.balance_over == BalanceOver::block ? layers_ : 1),
      coefficient_(stack.balance_loss),
      on_device_(arena.take(Use::scratch, DType::i64, 2, experts_)),
      on_host_(arena.take(Use::scratch, DType::i64, layers_, 2 * experts_, Memory::pinned)),
      d_probabilities_(arena.take(Use::scratch, DType::f32, pools_, experts_)),
      d_probabilities_on_host_(arena.take(Use::scratch, DType::f32, pools_, experts_, Memory::pinned)),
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
  const int64_t pooled = pools_ * experts_;
  std::vector<int64_t> whole(pooled);
  std::vector<double> probabilities(pooled);
  if (sums != nullptr) sums->load.resize(layers_ * experts_);
  for (int64_t layer = 0; layer < layers_; ++layer) {
    const std::span<const int64_t> usage = usage_of(layer);
    for (int64_t expert = 0; expert < experts_; ++expert) {
      const int64_t place = layer % pools_ * experts_ + expert;
      whole[place] += usage[expert];
      probabilities[place] += static_cast<double>(usage[experts_ + expert]) / kProbabilityScale;
      if (sums != nullptr) sums->load[layer * experts_ + expert] += usage[expert];
    }
  }
  whole.insert(whole.end(), {batch.tokens, batch.targets.cols});
  if (context != nullptr) context->sum(whole);
  if (batch.tokens == 0) return;

  const int64_t rows = layers_ / pools_ * whole[pooled];
  const double per_count = static_cast<double>(experts_ * whole[pooled + 1]) /
                           (static_cast<double>(pools_ * rows) * static_cast<double>(rows));
  double loss = 0;
  for (int64_t place = 0; place < pooled; ++place) {
    const double slope = per_count * static_cast<double>(whole[place]);
    loss += slope * probabilities[place];
    // The last upload from here is over, since read() has waited after it.
    d_probabilities_on_host_.as<float>()[place] = static_cast<float>(gradient_scale.value_or(0) * coefficient_ * slope);
  }
  if (sums != nullptr) sums->balance_loss.add(static_cast<float>(loss));
  if (gradient_scale) device_.upload(d_probabilities_, d_probabilities_on_host_.data);
}

}  // namespace weft
