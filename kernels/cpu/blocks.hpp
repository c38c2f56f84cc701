#pragma once

#include "kernels/ops.hpp"

// Vectorised steps that run on the calling thread, from which the products are put together.
namespace weft::cpu {

// y[R, C] = x[R, C], between floating types.
void convert(Tensor y, ConstTensor x);

// fp32 sums[1, C] += the sums of the columns of x[R, C].
void add_column_sums(Tensor sums, ConstTensor x);

// fp32 y[R, C] = x[R, K] * matrix[C, K]^T for a few rows, where reading the matrix is the whole cost.
void dot_rows(Tensor y, ConstTensor x, ConstTensor matrix);

// A finished block of a product.
struct Tile {
  Tensor values;  // fp32
  Range rows;     // its place in the result
  Range cols;
};

// Write the tile's block of the result as linear() and linear_input_gradient() define it.
void finish_forward(Tensor y, const Tile& tile, ConstTensor bias, const Epilogue& epilogue);
void finish_backward(Tensor dx, const Tile& tile, const Epilogue& epilogue);

}  // namespace weft::cpu
