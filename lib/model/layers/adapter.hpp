#pragma once

#include "model/layers/builder.hpp"
#include "model/layers/pass.hpp"

namespace weft {

// One of the matrices that a Linear stacks.
struct Projection {
  std::string name;
  int64_t outputs;
  int64_t head_dim = 0;  // if those are attention's heads
};

// LoRA's term of a Linear: scale * dropout(x) * A^T * B^T, in the columns of each module that the tuning adapts. The
// A's are one matrix, so that x is read once, unless each module needs its own mask. The default one is absent.
//
// Both passes return a matrix that the Linear's own matmul takes as its residual. In fp32 that is its result, to which
// it then adds. In 16 bits it is a buffer apart, since a sum in place costs a GPU another pass.
class Adapter {
 public:
  Adapter() = default;
  Adapter(Builder& builder, const std::vector<Projection>& projections, int64_t inputs, Role role);

  bool present() const { return !modules_.empty(); }

  // Returns the term with this epilogue, which has no activation.
  ConstTensor forward(const Pass& pass, Tensor y, ConstTensor x, const Epilogue& epilogue) const;

  // y += residual.
  void add(const Pass& pass, Tensor y, ConstTensor residual) const;

  // Leaves the gradients of A and B. Returns the term's share of dx with this epilogue, unless dx is absent.
  ConstTensor backward(const Pass& pass, Tensor dx, ConstTensor dy, ConstTensor x, const Epilogue& epilogue) const;

 private:
  struct Module {
    Slot b;
    int64_t first_output = 0;
    int64_t first_rank = 0;  // among the rows of a_
    uint32_t dropout_site = 0;
  };

  template <class Visit>
  void for_each_mask(const Pass& pass, const Visit& visit) const;
  ConstTensor masked(const Pass& pass, ConstTensor x, const Dropout& mask) const;
  Tensor place_of_term(Tensor result) const;
  void project(const Pass& pass, ConstTensor x) const;
  void scale(const Pass& pass, Tensor low_rank) const;

  std::vector<Module> modules_;
  Slot a_;
  float scale_ = 1;
  float dropout_ = 0;
  bool covers_outputs_ = false;
  bool projects_again_ = false;
  Tensor projected_;  // scale * dropout(x) * A^T
  ConstTensor row_numbers_;
  const AdapterScratch* scratch_ = nullptr;
};

}  // namespace weft
