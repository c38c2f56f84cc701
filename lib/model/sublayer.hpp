#pragma once

#include "model/config.hpp"
#include "model/parameters.hpp"
#include "model/pass.hpp"

namespace weft {

// Half of a block: a residual branch of two products, with attention or an activation between them, and a norm.
//
//   pre-norm    y = x + dropout(down(inner(up(norm(x)))))
//   post-norm   y = norm(x + dropout(down(inner(up(x)))))
class Sublayer {
 public:
  enum class Kind { self_attention, feed_forward };

  // What the forward pass leaves for the backward pass.
  struct Saved {
    Tensor norm_side;  // [N, D] the norm's output if it comes first, or else its input
    Tensor norm_stats;
    Tensor up;     // [N, 3D] queries, keys and values; or [N, F] before the activation
    Tensor inner;  // [N, D] or [N, F]
    Tensor attention_stats;
    Tensor cache;  // in decoding, [positions, 2D] keys and values
  };

  // For the backward pass. All sublayers share one set.
  struct Scratch {
    Tensor narrow;  // [N, D]
    Tensor inner;   // [N, D]
    Tensor up;      // [N, max(3D, F)]
  };

  // Declares its parameters in the layout's newest unit. `prefix` names the block, and `index` counts sublayers.
  Sublayer(const ModelConfig& config, ParameterLayout& layout, Kind kind, const std::string& prefix, int index);

  Kind kind() const { return kind_; }
  Saved take_saved(const TokenBuffers& buffers) const;
  static Scratch take_scratch(const ModelConfig& config, const TokenBuffers& buffers);

  void forward(const Pass& pass, Tensor y, ConstTensor x, const Saved& saved) const;

  // Turns `gradient` from that of y into that of x.
  void backward(const Pass& pass, Tensor gradient, ConstTensor x, const Saved& saved, const Scratch& scratch) const;

 private:
  AttentionInputs attention_inputs(const Pass& pass, const Saved& saved) const;
  Epilogue activation_epilogue(const Pass& pass, const Saved& saved) const;
  Dropout output_dropout(const Pass& pass) const;

  const ModelConfig& config_;
  Kind kind_;
  uint32_t dropout_site_;  // of the inner dropout; the next is the output's
  LinearSlots up_;
  LinearSlots down_;
  NormSlots norm_;
};

}  // namespace weft
