#pragma once

#include "kernels/ops.hpp"

// Five quintic steps of Newton-Schulz, which bring a matrix's singular values near 1 and keep its singular vectors. The
// coefficients and every rounding to bf16 are those of torch.optim.Muon.
namespace weft {

struct NewtonSchulzBuffers {
  Tensor matrix;  // these two are flat bf16, with room for rows * cols rounded up to kSumBlock
  Tensor spare;
  Tensor gram;  // and these with room for the square of the shorter side
  Tensor polynomial;
  Tensor sum;  // i64[1, kLimbs]
};

// In place, on the start of `buffers.matrix`. `portable` is as in ScaledMatmul.
void orthogonalize(Ops& ops, const NewtonSchulzBuffers& buffers, int64_t rows, int64_t cols, bool portable = false);

// With no use of symmetry.
double newton_schulz_flops(int64_t rows, int64_t cols);

}  // namespace weft
