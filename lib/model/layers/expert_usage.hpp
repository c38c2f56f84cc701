#pragma once

#include <optional>
#include <vector>

#include "kernels/arena.hpp"
#include "model/device_batch.hpp"
#include "model/expert_sums.hpp"
#include "model/spec.hpp"
#include "model/token_exchange.hpp"

namespace weft {

// How a micro-batch uses the experts, and the balancing loss that follows. A "layer" here counts only the blocks that
// have experts.
//
// The loss is a mean over pools. A pool is one layer, or all of them as in transformers, and has R = its layers *
// tokens rows. With C[e] the rows that chose expert e, and P[e] the sum of their probabilities for it, its loss is E *
// sum of C[e] P[e] / R^2.
class ExpertUsage {
 public:
  ExpertUsage(const StackSpec& stack, Device& device, Arena& arena);

  // Where Ops::route() leaves a layer's usage.
  Tensor on_device() const { return on_device_; }

  // Takes that to the host, and waits for the device. With no tokens the usage is zero, and nothing waits.
  void read(int64_t layer, bool has_tokens);

  // Of the layer's sorted rows, since its last read().
  GroupOffsets offsets(int64_t layer) const {
    return std::span(offsets_).subspan(layer * (experts_ + 1), experts_ + 1);
  }

  // After the forward pass. Adds to `sums`, unless that is null. With a gradient scale, prepares d_probabilities().
  // Collective along the context axis, unless that is null.
  void finish(const DeviceBatch& batch, TokenExchange* context, ExpertSums* sums, std::optional<float> gradient_scale);

  // fp32[1, E]: the gradient of the loss at each token's probabilities.
  ConstTensor d_probabilities(int64_t layer) const { return d_probabilities_.row_range(layer % pools_, 1); }

 private:
  std::span<int64_t> usage_of(int64_t layer) const {
    return {on_host_.row_range(layer, 1).as<int64_t>(), static_cast<size_t>(2 * experts_)};
  }

  Device& device_;
  int64_t experts_;
  int64_t layers_;
  int64_t pools_;
  double coefficient_;
  Tensor on_device_;
  Tensor on_host_;  // a row for each layer
  Tensor d_probabilities_;
  Tensor d_probabilities_on_host_;
  std::vector<int64_t> offsets_;
};

}  // namespace weft
