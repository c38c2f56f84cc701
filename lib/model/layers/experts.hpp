#pragma once

#include "model/layers/branch.hpp"
#include "model/layers/expert_dispatch.hpp"

namespace weft {

// A mixture of experts. The first half routes each of N tokens to K experts, and sorts the N K rows by expert. The
// second half, in the experts' unit, runs them and sums each token's rows. No token is dropped, and no buffer's size
// depends on the routing. With --expert-parallel the second half hands the sorted rows to an ExpertDispatch.
class Experts final : public Branch {
 public:
  Experts(Builder& builder, const BlockSpec& block, const Place& place);

  void forward_input(const Pass& pass, ConstTensor x, const Context& context) const override;
  void forward_output(const Pass& pass, Tensor y, const Epilogue& epilogue, const Context& context) const override;
  void backward_output(const Pass& pass, ConstTensor dy, const Context& context) const override;
  void backward_input(const Pass& pass, Tensor dx, ConstTensor x, const Epilogue& epilogue,
                      const Context& context) const override;

 private:
  // Views for this micro-batch, with a row for each choice.
  struct Sorted {
    Tensor rows;  // x, then y, and in the backward pass dy, x and dx
    Tensor projected;
    Tensor inner;
    Tensor d_weights;
  };

  Sorted sorted(const Pass& pass, const Context& context) const;
  Routing routing(const Pass& pass) const;
  void sort_rows(const Pass& pass, Tensor rows, ConstTensor by_token) const;
  ExpertDispatch::Layer for_dispatch(const Pass& pass, const Context& context) const;
  void dispatch_backward(const Pass& pass, ConstTensor dy, const Context& context) const;

  ExpertsSpec spec_;
  int64_t width_;
  int64_t layer_;       // among those with experts
  int64_t served_ = 0;  // with --expert-parallel, the most rows that the experts here get at a time
  ExpertBank bank_;
  Tensor logits_;    // and then their gradient
  Routing routing_;  // with a row for each token in all its tensors
  Tensor projected_;
  Tensor d_weights_;
  Tensor rows_;  // in training these two lie in the scratch
  Tensor inner_;
};

}  // namespace weft
