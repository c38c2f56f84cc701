#pragma once

#include "model/layers/adapter.hpp"

namespace weft {

// y = x * matrix^T + bias, plus an adapter's term where the tuning has one. The default one is absent.
class Linear {
 public:
  Linear() = default;

  // One matmul that stands for all these projections of one input. If some are frozen and others not, it is one for
  // each run of a kind, and then its epilogues may have only a residual.
  Linear(Builder& builder, const std::vector<Projection>& projections, int64_t inputs, Role role, bool bias = false);

  // With a matrix that is declared already. In a backward pass this must be the first to use its gradient.
  Linear(Builder& builder, Slot matrix);

  bool present() const { return !runs_.empty(); }

  // Whether backward() reads x.
  bool needs_input() const;

  // These three are for a single projection.
  Slot bias() const { return runs_.front().bias; }
  Linear with_bias(Slot bias) const;
  Linear without_bias() const { return with_bias({}); }

  // With an adapter, y is not the epilogue's residual.
  void forward(const Pass& pass, Tensor y, ConstTensor x, const Epilogue& epilogue = {}) const;

  // dx may be x, or absent. The epilogue is that of the layer which made x.
  void backward(const Pass& pass, Tensor dx, ConstTensor dy, ConstTensor x, const Epilogue& epilogue = {}) const;

 private:
  struct Run {
    Slot matrix;
    Slot bias;
    int64_t first_output = 0;

    template <class Byte>
    TensorView<Byte> columns_of(TensorView<Byte> y) const {
      return y.empty() ? y : y.col_range(first_output, matrix.rows);
    }
  };

  void add_run(Builder& builder, Slot matrix, int64_t first_output);
  void multiply(const Pass& pass, Tensor y, ConstTensor x, Epilogue epilogue) const;

  std::vector<Run> runs_;
  Adapter adapter_;
};

}  // namespace weft
