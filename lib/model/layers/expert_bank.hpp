#pragma once

#include "model/layers/builder.hpp"
#include "model/layers/pass.hpp"

namespace weft {

// A block's experts, which work on R rows that are sorted by expert. It has no buffers and knows nothing of tokens.
// With D the stack's width and F an expert's, x and y are [R, D], `projected` is [R, 2 F] and `inner` is scratch of [R,
// F].
//
// A row's weight in its token's sum is applied by the caller in the forward pass, but here in the backward pass. Its
// gradient then follows from `projected`, so y need not be kept or computed again.
class ExpertBank {
 public:
  // Some consecutive experts, and their rows.
  struct Work {
    Ops& ops;
    GroupOffsets offsets;
    ConstTensor weights;     // flat, from the first of these experts on
    UnitGradient gradients;  // likewise. Absent in the forward pass, and if the experts are frozen.
  };

  ExpertBank() = default;

  // Declares them in a unit of their own. Throws InputError if only a part of them is frozen.
  ExpertBank(Builder& builder, const BlockSpec& block, const std::string& name);

  bool is_trained() const { return !input_.frozen; }
  int64_t width() const { return output_.cols; }

  // All the experts, in a pass through their unit.
  Work work(const Pass& pass, GroupOffsets offsets) const;

  // y may be x.
  void forward_input(const Work& work, Tensor projected, ConstTensor x) const;
  void forward_output(const Work& work, Tensor y, Tensor inner, ConstTensor projected) const;

  // dy is the gradient of row_weights * y. Replaces `projected` by its gradient. The weights and theirs are fp32[1, R].
  void backward_output(const Work& work, Tensor projected, Tensor d_row_weights, Tensor inner, ConstTensor dy,
                       ConstTensor row_weights) const;

  // dx may be x, which frozen experts do not read.
  void backward_input(const Work& work, Tensor dx, ConstTensor d_projected, ConstTensor x) const;

 private:
  void add_gradient(const Work& work, Slot matrix, ConstTensor dy, ConstTensor x) const;

  Slot input_;  // these two are the first expert's
  Slot output_;
  int64_t stride_ = 0;
  Activation gate_ = Activation::silu;
};

}  // namespace weft
