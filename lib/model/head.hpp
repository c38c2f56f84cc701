#pragma once

#include "model/norm.hpp"

namespace weft {

struct Criterion {
  Tensor sums;  // as for Ops::cross_entropy
  float label_smoothing = 0;
  float gradient_scale = 1;
  std::span<const Range> rows;  // only for score(): those that count, or all if it is empty
};

// logits = project(norm(x)) * table^T, where the norm and the projection are optional. Logits exist only for a chunk
// of rows at a time, so the loss and its backward pass are taken together.
class Head {
 public:
  // Declares its parameters in the layout's newest unit. `token_table` serves as its table in a tied model.
  Head(const ModelConfig& config, ParameterLayout& layout, const TokenBuffers& buffers, Slot token_table,
       int64_t logits_bytes);

  int64_t chunk_rows() const { return logits_.rows; }

  void score(const Pass& pass, ConstTensor x, const Criterion& criterion) const;

  // Scores too, and leaves the gradient of x in `gradient`.
  void backward(const Pass& pass, Tensor gradient, ConstTensor x, const Criterion& criterion) const;

  // [1, V], for the last row of x. Valid until the next call.
  ConstTensor last_logits(const Pass& pass, ConstTensor x) const;

  // The likeliest tokens after each row of x, and the chance that the text ends there.
  void top_tokens(const Pass& pass, TopTokens top, ConstTensor x, float temperature) const;

 private:
  ConstTensor features(const Pass& pass, ConstTensor x) const;
  // Computes the features' gradient too, unless that tensor is absent. It may be the features themselves.
  void take_loss(const Pass& pass, Tensor gradient, ConstTensor features, const Criterion& criterion) const;

  int32_t eos_id_;
  Norm norm_;
  LinearSlots projection_;
  LinearSlots table_;
  Tensor normed_;
  Tensor norm_stats_;
  Tensor projected_;
  Tensor logits_;
};

}  // namespace weft
