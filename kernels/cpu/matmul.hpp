#pragma once

#include <memory>

#include "kernels/tensor.hpp"

namespace weft::cpu {

// An operand of a matmul: a stored matrix, or its transpose.
struct Operand {
  ConstTensor stored;
  bool transposed = false;

  int64_t rows() const { return transposed ? stored.cols : stored.rows; }
  int64_t cols() const { return transposed ? stored.rows : stored.cols; }

  Operand block(Range row_range, Range col_range) const {
    if (transposed) std::swap(row_range, col_range);
    return {stored.row_range(row_range.begin, row_range.size()).col_range(col_range.begin, col_range.size()),
            transposed};
  }
};

struct Matmul {
  Operand left;   // [M, K]
  Operand right;  // [K, N], of the same type
  bool accumulate = false;
  bool recurs = false;  // these sizes are likely to come again, so code made for them alone pays off

  Matmul block(Range rows, Range cols, Range depth) const {
    return {left.block(rows, depth), right.block(depth, cols), accumulate, recurs};
  }
};

// oneDNN's matmul on the calling thread, with a bounded cache of primitives. Call it from a Team's worker.
class OneDnn {
 public:
  OneDnn();
  ~OneDnn();

  // fp32 result[M, N] = left * right, or += that. If oneDNN has no fast code for these 16-bit operands, does nothing
  // and returns false.
  bool multiply(Tensor result, const Matmul& matmul);

  // Whether oneDNN would use bf16 instructions rather than emulate them, and whether they are AMX's.
  static bool has_bf16_instructions();
  static bool has_amx();

  static std::string library_version();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace weft::cpu
