#pragma once

#include "kernels/ops.hpp"

// Vectorised steps that run on the calling thread, from which the matmuls are put together.
namespace weft::cpu {

inline Tensor fp32_matrix(float* data, int64_t rows, int64_t cols, int64_t stride) {
  return {reinterpret_cast<std::byte*>(data), DType::f32, rows, cols, stride};
}

inline Tensor fp32_matrix(float* data, int64_t rows, int64_t cols) {
  return fp32_matrix(data, rows, cols, cols);
}

// y[R, C] = x[R, C], between floating types.
void convert(Tensor y, ConstTensor x);

// fp32 sums[1, C] += the sums of the columns of x[R, C].
void add_column_sums(Tensor sums, ConstTensor x);

// fp32 y[R, C] = x[R, K] * matrix[C, K]^T for a few rows, where reading the matrix is the whole cost.
void dot_rows(Tensor y, ConstTensor x, ConstTensor matrix);

// A finished block of a matmul.
struct Tile {
  ConstTensor values;  // fp32
  Range rows;          // its place in the result
  Range cols;
};

// What becomes of a matmul: the result of linear(), or with `backward` that of linear_input_gradient().
struct Output {
  Tensor result;
  Epilogue epilogue;
  ConstTensor bias;
  bool backward = false;
  float alpha = 1;  // unless both are 1, the result is only alpha * the matmul + beta * the residual
  float beta = 1;

  bool only_stores() const {
    return bias.empty() && epilogue.activation == Activation::none && !epilogue.dropout.active() &&
           epilogue.residual.empty() && alpha == 1;
  }
};

// Writes the tile's block of the result.
void finish(const Output& output, const Tile& tile);

}  // namespace weft::cpu
