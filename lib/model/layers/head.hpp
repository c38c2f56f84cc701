#pragma once

#include <span>

#include "model/expert_sums.hpp"
#include "model/layers/linear.hpp"
#include "model/layers/norm.hpp"

namespace weft {

// The tokens that are in the loss, cut into parts that have sums of their own.
struct LossParts {
  Tensor sums;                    // a row for each part, with both sums of Ops::cross_entropy
  std::span<const int64_t> ends;  // of each part, among those tokens
};

struct Criterion {
  Tensor sums;  // as for Ops::cross_entropy
  float label_smoothing = 0;
  float gradient_scale = 1;
  float z_loss = 0;
  LossParts parts{};
  ExpertSums* experts = nullptr;  // optional
};

// logits = soft_cap(project(norm(x)) * table^T), where the norm, the projection and the cap are optional. Logits exist
// only for a chunk of rows at a time, so the loss and its backward pass are taken together. Tokens that are not in the
// loss get none.
class Head {
 public:
  Head(Builder builder, const HeadSpec& spec, Slot token_table, const DeviceInfo& device);

  // That of the table. The functions below take a pass through the root, and `table`, a pass through this unit.
  int unit() const { return unit_; }

  // If nothing below the head is trained: loss() then need not give the gradient of x.
  void stop_gradient() { stops_gradient_ = !norm_.is_trained() && !projection_.needs_input(); }

  // Adds to the criterion's sums. Leaves the gradient of x in `gradient`, unless that is absent.
  void loss(const Pass& pass, const Pass& table, Tensor gradient, ConstTensor x, const Criterion& criterion) const;

  // [1, V], for the last row of x. Valid until the next call.
  ConstTensor last_logits(const Pass& pass, const Pass& table, ConstTensor x) const;

  // The likeliest tokens after each row of x, and the chance that the text ends there.
  void top_tokens(const Pass& pass, const Pass& table, TopTokens top, ConstTensor x, float temperature) const;

  // The flat buffer of the logits, which others may use between this layer's calls.
  Tensor idle_memory() const { return logits_.flat({0, logits_.rows * logits_.stride}); }

 private:
  ConstTensor features(const Pass& pass, ConstTensor x) const;
  void add_to_parts(const Pass& pass, const LossParts& parts, Range rows) const;
  void loss_of_all(const Pass& pass, const Pass& table, Tensor gradient, ConstTensor x,
                   const Criterion& criterion) const;

  int32_t eos_id_;
  int unit_;
  float soft_cap_;
  bool stops_gradient_ = false;
  Norm norm_;
  Linear projection_;
  Linear table_;
  Tensor scored_;  // the rows that are in the loss, and then their gradient
  Tensor normed_;
  Tensor projected_;
  Tensor logits_;
};

}  // namespace weft
