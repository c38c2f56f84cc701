#pragma once

#include <optional>

#include "model/layers/head_exchange.hpp"
#include "model/layers/norm.hpp"

namespace weft {

// Multi-head attention, with grouped keys, norms of queries and keys, rotary positions and a window where the spec
// has them. It is causal in a decoder, unless it attends to an encoder.
class Attention final : public Branch {
 public:
  // With an `encoder`, keys and values come from that one's output.
  Attention(Builder& builder, const BlockSpec& block, const Place& place, const StackSpec* encoder);

  void forward_input(const Pass& pass, ConstTensor x, const Context& context) const override;
  void forward_output(const Pass& pass, Tensor y, const Epilogue& epilogue, const Context& context) const override;
  void backward_output(const Pass& pass, ConstTensor dy, const Context& context) const override;
  void backward_input(const Pass& pass, Tensor dx, ConstTensor x, const Epilogue& epilogue,
                      const Context& context) const override;

 private:
  int64_t wide_before_norms() const;
  void declare_work(Builder& builder) const;
  float scale() const;
  void normalise_and_rotate(const Pass& pass, const Context& context) const;
  void rotate(const Pass& pass, Tensor qkv, bool inverse) const;
  Tensor queries_and_keys(const Pass& pass, const Context& context) const;
  Tensor keys_and_values(const Pass& pass, const Context& context) const;
  AttentionInputs inputs(const Pass& pass, const Context& context, ConstTensor cached = {}) const;

  AttentionSpec spec_;
  Place place_;
  bool is_cross_;
  bool in_decoder_;
  bool in_last_block_;
  Linear source_;  // cross-attention's keys and values; otherwise input_ gives them with the queries
  Norm query_norm_;
  Norm key_norm_;
  ConstTensor rotations_;
  Tensor projected_;  // the result of input_
  Tensor normed_;     // and of the two norms, unless that is redone
  Tensor from_source_;
  Tensor attended_;
  Tensor stats_;
  std::optional<HeadExchange> exchange_;
};

}  // namespace weft
