#include "optim/newton_schulz.hpp"

#include <algorithm>
#include <utility>

namespace weft {
namespace {

// A step takes each singular value s to kLinear s + kCubic s^3 + kQuintic s^5.
constexpr float kLinear = 3.4445F;
constexpr float kCubic = -4.7750F;
constexpr float kQuintic = 2.0315F;
constexpr int kSteps = 5;
constexpr float kLeastNorm = 1e-7F;
static_assert(kSteps % 2 == 1, "the last step must end in the buffer where the matrix began");

}  // namespace

// The Gram matrix is that of the shorter side, so a tall matrix is multiplied from the right, and never transposed.
void orthogonalize(Ops& ops, const NewtonSchulzBuffers& buffers, int64_t rows, int64_t cols, bool portable) {
  const Range padded{0, round_up(rows * cols, kSumBlock)};
  if (padded.end > rows * cols) ops.zero(buffers.matrix.flat({rows * cols, padded.end}));
  ops.normalize(buffers.spare.flat(padded), buffers.matrix.flat(padded), kLeastNorm, buffers.sum);

  const bool tall = rows > cols;
  const int64_t side = std::min(rows, cols);
  const Tensor gram = buffers.gram.matrix(0, side, side);
  const Tensor polynomial = buffers.polynomial.matrix(0, side, side);
  Tensor x = buffers.spare.matrix(0, rows, cols);
  Tensor next = buffers.matrix.matrix(0, rows, cols);
  for (int step = 0; step < kSteps; ++step) {
    ops.matmul(gram, {.left = x,
                      .left_transposed = tall,
                      .right = x,
                      .right_transposed = !tall,
                      .symmetric = true,
                      .portable = portable});
    ops.matmul(polynomial, {.left = gram,
                            .right = gram,
                            .alpha = kQuintic,
                            .addend = gram,
                            .beta = kCubic,
                            .symmetric = true,
                            .portable = portable});
    ops.matmul(next, {.left = tall ? x : polynomial,
                      .right = tall ? polynomial : x,
                      .addend = x,
                      .beta = kLinear,
                      .portable = portable});
    std::swap(x, next);
  }
}

double newton_schulz_flops(int64_t rows, int64_t cols) {
  const auto shorter = static_cast<double>(std::min(rows, cols));
  const auto longer = static_cast<double>(std::max(rows, cols));
  return kSteps * shorter * shorter * (4 * longer + 2 * shorter);
}

}  // namespace weft
