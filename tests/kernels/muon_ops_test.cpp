// The ops of Muon.
#include <cmath>

#include "harness.hpp"
#include "kernels/exact_sum.hpp"

namespace weft::test {
namespace {

constexpr DType kHalf = DType::bf16;
constexpr MuonStep kStep{.gradient_scale = 0.37F, .rate = 0.2F, .decay = 0.99F, .step_size = 0.02F, .rounding = {9}};

using MuonOps = OpTest;

Matrix transposed(const Matrix& matrix) {
  Matrix result(matrix.cols, matrix.rows);
  for (int64_t i = 0; i < std::ssize(matrix.values); ++i) result(i % matrix.cols, i / matrix.cols) = matrix.values[i];
  return result;
}

Matrix product(double alpha, const Matrix& left, const Matrix& right, double beta, Matrix result) {
  for (double& value : result.values) value *= beta;
  for (int64_t i = 0; i < left.rows; ++i) {
    for (int64_t k = 0; k < left.cols; ++k) {
      for (int64_t j = 0; j < right.cols; ++j) result(i, j) += alpha * left(i, k) * right(k, j);
    }
  }
  return result;
}

TEST_F(MuonOps, BothHalvesMatchTheFormulaHoweverTheyAreCut) {
  constexpr int64_t kSize = 30011;
  for (const DType state : {DType::f32, kHalf}) {
    const Matrix weights = random(state, 1, kSize), momentum = random(state, 1, kSize);
    const Matrix gradient = random(state, 1, kSize, 4);
    const auto run = [&](const std::vector<int64_t>& cuts) {
      const DeviceMatrix w = put(weights, state), m = put(momentum, state), g = put(gradient, state);
      const DeviceMatrix direction = blank(kHalf, 1, kSize), working = blank(DType::f16, 1, kSize);
      for (size_t i = 1; i < cuts.size(); ++i) {
        const auto piece = [&](Tensor whole) { return whole.flat({cuts[i - 1], cuts[i]}); };
        MuonStep step = kStep;
        step.rounding = kStep.rounding.from(cuts[i - 1]);
        device().muon_direction(piece(direction), piece(m), piece(g), step);
        device().muon_update(piece(w), piece(working), piece(direction), step);
      }
      return std::vector{m.read(), direction.read(), w.read(), working.read()};
    };
    const std::vector<Matrix> whole = run({0, kSize}), cut = run({0, 1, 38, 4099, kSize});
    Matrix m = momentum, direction = momentum, w = weights;
    for (int64_t i = 0; i < kSize; ++i) {
      const double g = gradient(0, i) * kStep.gradient_scale;
      m(0, i) = (1 - kStep.rate) * m(0, i) + kStep.rate * g;
      direction(0, i) = (1 - kStep.rate) * m(0, i) + kStep.rate * g;
      w(0, i) = w(0, i) * kStep.decay - kStep.step_size * whole[1](0, i);
      ASSERT_EQ(whole[3](0, i), round_to(DType::f16, whole[2](0, i)));
    }
    const double slack = state == kHalf ? roundoff(kHalf) : 3e-7;  // stochastic rounding may take the far neighbour
    EXPECT_TRUE(near(whole[0], m, state, slack, 1));
    EXPECT_TRUE(near(whole[1], direction, kHalf, 3e-7, 1));
    EXPECT_TRUE(near(whole[2], w, state, slack, 1));
    for (size_t i = 0; i < whole.size(); ++i) EXPECT_EQ(cut[i].values, whole[i].values);
  }
}

TEST_F(MuonOps, NormalizeDividesByTheNormOrItsFloor) {
  constexpr float kLeast = 1e-7F;
  for (const auto& [blocks, scale] : {std::pair{1, 1.0}, {301, 1e-5}, {9, 1e4}, {2, 1e-12}, {2, 0.0}}) {
    Matrix x = random(kHalf, 1, blocks * kSumBlock, scale);
    const DeviceMatrix y = blank(kHalf, 1, x.cols), sum = blank(DType::i64, 1, ExactSum::kLimbs), input = put(x, kHalf);
    device().normalize(y, input, kLeast, sum);
    double squares = 0;
    for (const double value : x.values) squares += value * value;
    const double divisor = round_to(kHalf, std::max<double>(std::sqrt(squares), kLeast));
    for (double& value : x.values) value /= divisor;
    EXPECT_TRUE(near(y.read(), x, kHalf, 2e-7)) << scale;
  }
}

// The largest has several bands of columns, and several tiles in the first of them.
TEST_F(MuonOps, MatmulsOfNewtonSchulzMatchFp64) {
  for (const auto& [side, depth] : {std::pair{1, 3}, {3, 8}, {37, 53}, {104, 40}, {401, 9}}) {
    SCOPED_TRACE(side);
    const Matrix x = random(kHalf, side, depth), y = random(kHalf, depth, depth);
    const DeviceMatrix wide = put(x, kHalf), tall = put(transposed(x), kHalf), square = put(y, kHalf);
    const DeviceMatrix gram = blank(kHalf, side, side), again = blank(kHalf, side, side);
    device().matmul(gram, {.left = wide, .right = wide, .right_transposed = true, .symmetric = true});
    const Matrix first = gram.read();
    EXPECT_TRUE(near(first, product(1, x, transposed(x), 0, {side, side}), kHalf, 1e-6));
    device().matmul(again, {.left = tall,
                            .left_transposed = true,
                            .right = tall,
                            .alpha = 2,
                            .addend = gram,
                            .beta = -4.75F,
                            .symmetric = true});
    EXPECT_TRUE(near(again.read(), product(2, x, transposed(x), -4.75, first), kHalf, 2e-6));
    for (const bool portable : {false, true}) {
      const DeviceMatrix next = blank(kHalf, side, depth);
      device().matmul(next, {.left = wide, .right = square, .addend = wide, .beta = 3.5F, .portable = portable});
      EXPECT_TRUE(near(next.read(), product(1, x, y, 3.5, x), kHalf, 1e-6));
    }
  }
}

}  // namespace
}  // namespace weft::test
