#pragma once

#include "model/key_value_cache.hpp"
#include "model/norm.hpp"

namespace weft {

// A residual branch of two products, with attention or an activation between them, and a norm.
//
//   pre-norm    y = x + dropout(down(inner(up(norm(x)))))
//   post-norm   y = norm(x + dropout(down(inner(up(x)))))
//
// Each pass comes in two halves, one for each product, since these may be in different units.
class Sublayer {
 public:
  enum class Kind { self_attention, cross_attention, feed_forward };

  struct Place {
    Kind kind;
    int64_t layer;
    int index;   // counts the sublayers of a side
    bool split;  // the second product begins a new unit
  };

  // What the forward pass leaves for the backward pass.
  struct Saved {
    Tensor norm_side;  // [N, D] the norm's output if it comes first, or else its input
    Tensor norm_stats;
    Tensor up;      // queries, keys and values; only queries in cross-attention; or what goes into the activation
    Tensor memory;  // in cross-attention, the source's keys and values
    Tensor inner;
    Tensor attention_stats;
  };

  // For the backward pass. All sublayers share one set.
  struct Scratch {
    Tensor narrow;
    Tensor inner;
    Tensor up;
  };

  // What attention needs besides its input.
  struct Context {
    ConstTensor rotations;
    ConstTensor source;      // [Ns, Ds] the encoder's output
    Tensor source_gradient;  // which is added to
    KeyValueCache* cache = nullptr;
  };

  // Declares its parameters in the layout's newest unit.
  Sublayer(Side side, ParameterLayout& layout, const Place& place);

  static std::string name_of(Side side, const Place& place);

  Kind kind() const { return place_.kind; }
  int up_unit() const { return up_unit_; }
  int down_unit() const { return down_unit_; }
  Saved take_saved(const TokenBuffers& buffers) const;
  static Scratch take_scratch(const ModelConfig& config, const TokenBuffers& buffers);

  // y may be x.
  void forward_up(const Pass& pass, ConstTensor x, const Saved& saved, const Context& context) const;
  void forward_down(const Pass& pass, Tensor y, ConstTensor x, const Saved& saved) const;

  // Together, they turn `gradient` from that of y into that of x.
  void backward_down(const Pass& pass, Tensor gradient, const Saved& saved, const Scratch& scratch) const;
  void backward_up(const Pass& pass, Tensor gradient, ConstTensor x, const Saved& saved, const Scratch& scratch,
                   const Context& context) const;

 private:
  void declare_up(ParameterLayout& layout);
  void declare_down(ParameterLayout& layout);
  void attend(const Pass& pass, const Saved& saved, const Context& context) const;
  void attend_backward(const Pass& pass, const Saved& saved, const Scratch& scratch, const Context& context) const;
  void rotate(const Pass& pass, Tensor qkv, const Context& context, bool inverse) const;
  Tensor keys_and_values(const Pass& pass, const Saved& saved, const Context& context) const;
  AttentionInputs attention_inputs(const Pass& pass, const Saved& saved, ConstTensor keys_and_values) const;
  Epilogue activation_epilogue(const Pass& pass, const Saved& saved) const;
  Dropout dropout(const Pass& pass, float rate, bool of_output = false) const;
  Tensor up_gradient(const Pass& pass, const Scratch& scratch) const;
  Tensor inner_gradient(const Pass& pass, const Scratch& scratch) const;
  bool is_cross() const { return kind() == Kind::cross_attention; }

  Side side_;
  Place place_;
  int up_unit_;
  int down_unit_;
  LinearSlots up_;
  LinearSlots memory_;
  LinearSlots down_;
  Norm norm_;
};

}  // namespace weft
