// What only the CPU device promises, and shapes too large for the suite that every device runs.
#include <omp.h>

#include <cmath>

#include "core/activity.hpp"
#include "harness.hpp"
#include "kernels/exact_sum.hpp"

namespace weft::test {
namespace {

using Cpu = OpTest;
using CpuMatmuls = TypedOpTest;

// Every size spans several tiles. Sums of small whole numbers are exact, and multiplying both sides by a random vector
// checks all of them at once.
TEST_P(CpuMatmuls, TilesCoverALargeMatmul) {
  constexpr int64_t kTokens = 896, kIn = 1040, kOut = 1030;
  const auto whole_numbers = [&](int64_t rows, int64_t cols) {
    Matrix matrix(rows, cols);
    for (double& value : matrix.values) value = static_cast<double>(random_bits() % 7) - 3;
    return matrix;
  };
  const auto times = [](const Matrix& a, const Matrix& v, bool transposed) {
    Matrix matmul(transposed ? a.cols : a.rows, 1);
    for (int64_t i = 0; i < a.rows; ++i) {
      for (int64_t j = 0; j < a.cols; ++j) matmul.values[transposed ? j : i] += a(i, j) * v.values[transposed ? i : j];
    }
    return matmul;
  };
  const Matrix x = whole_numbers(kTokens, kIn), dy = whole_numbers(kTokens, kOut), probe = whole_numbers(kIn, 1);
  const DeviceMatrix gradient = put(Matrix(kOut, kIn), DType::f32), bias = put(Matrix(1, kOut), DType::f32);
  device().linear_weight_gradient({gradient, bias}, put(dy, dtype()), put(x, dtype()));
  EXPECT_TRUE(times(gradient.read(), probe, false).values == times(dy, times(x, probe, false), true).values);
  EXPECT_TRUE(bias.read().values == times(dy, Matrix(kTokens, 1, 1), true).values);
}

// Each output picks one input, so the reference needs no sums.
TEST_P(CpuMatmuls, EpiloguesReachEveryTile) {
  constexpr int64_t kTokens = 1030, kIn = 16, kOut = 1050;
  const Matrix x = random(dtype(), kTokens, kIn);
  Matrix selector(kOut, kIn);
  for (int64_t j = 0; j < kOut; ++j) selector(j, j * j % kIn) = 1;
  const Matrix bias = random(dtype(), 1, kOut);
  Matrix expected = random(dtype(), kTokens, kOut);
  const TestDropout dropout = make_dropout(0.5F, kTokens);
  const DeviceMatrix y = put(expected, dtype());
  device().linear(y, put(x, dtype()), {put(selector, dtype()), put(bias, dtype())},
                  {.dropout = dropout.arguments(), .residual = y});
  for (int64_t i = 0; i < kTokens; ++i) {
    for (int64_t j = 0; j < kOut; ++j) expected(i, j) += dropout.factor(i, j) * (x(i, j * j % kIn) + bias(0, j));
  }
  EXPECT_TRUE(near(y.read(), expected, dtype(), 2e-7));
}

// Sizes fall on either side of every block's edge. With small whole numbers each sum is exact, in 16 bits too.
TEST_P(CpuMatmuls, BlocksOfAnySizeGiveExactSums) {
  const auto size_near = [&](std::initializer_list<int64_t> edges) {
    return edges.begin()[random_bits() % edges.size()] + static_cast<int64_t>(random_bits() % 7) - 3;
  };
  const auto sparse = [&](int64_t rows, int64_t cols) {
    Matrix matrix(rows, cols);
    for (double& value : matrix.values) value = random_bits() % 8 == 0 ? static_cast<double>(random_bits() % 3) - 1 : 0;
    return matrix;
  };
  const auto transposed = [](const Matrix& x) {
    Matrix y(x.cols, x.rows);
    for (int64_t i = 0; i < x.rows * x.cols; ++i) y(i % x.cols, i / x.cols) = x.values[i];
    return y;
  };
  for (int trial = 0; trial < 24; ++trial) {
    const int64_t rows = trial % 3 == 0 ? size_near({1056}) : size_near({8, 48});
    const int64_t cols = trial % 3 == 1 ? size_near({192, 768, 1584}) : size_near({16, 48, 96});
    const int64_t depth = size_near({4, 32, 256, 512, 1024, 1100});
    const Placement placement = trial % 2 == 0 ? Placement::dense : Placement::strided;
    SCOPED_TRACE(fmt::format("trial {}: {} x {} by {} x {}", trial, rows, depth, depth, cols));
    const Matrix left = sparse(rows, depth), right = sparse(depth, cols);
    Matrix expected(rows, cols);
    for (int64_t i = 0; i < rows * depth; ++i) {
      for (int64_t j = 0; left.values[i] != 0 && j < cols; ++j)
        expected(i / depth, j) += left.values[i] * right(i % depth, j);
    }
    const auto operand = [&](const Matrix& matrix) { return put(matrix, dtype(), placement); };
    const DeviceMatrix y = blank(dtype(), rows, cols, placement), dx = blank(dtype(), rows, cols, placement);
    const DeviceMatrix gradient = blank(DType::f32, rows, cols, placement);
    device().linear(y, operand(left), {operand(transposed(right))}, {});
    device().linear_input_gradient(dx, operand(left), operand(right), {});
    device().linear_weight_gradient({gradient, {}, {.overwrite = true}}, operand(transposed(left)), operand(right));
    for (const DeviceMatrix* result : {&y, &dx, &gradient}) EXPECT_TRUE(result->read().values == expected.values);
  }
}

WEFT_FOR_EACH_DTYPE(CpuMatmuls);

// More shapes than the cache of primitives holds.
TEST_F(Cpu, MatmulsSurviveManyShapes) {
  const DeviceMatrix ones = put(Matrix(128, 320, 1), DType::f32);
  for (int64_t depth = 16; depth < 320; ++depth) {
    const DeviceMatrix y = blank(DType::f32, 128, 16);
    const ConstTensor x = ones.view().col_range(0, depth);
    device().linear(y, x, {x.first_rows(16)}, {});
    ASSERT_TRUE(y.read().values == Matrix(128, 16, static_cast<double>(depth)).values) << depth;
  }
}

TEST_F(Cpu, TheUpdateHasTheSameBitsWithAnyThreads) {
  constexpr int64_t kSize = 700 * kSumBlock;
  const Matrix start = random(DType::f32, 1, kSize);
  const DeviceMatrix gradient = put(random(DType::f32, 1, kSize), DType::f32);
  const auto update = [&](int threads) {
    const auto cpu = open_cpu_device(threads);
    const DeviceMatrix w = put(start, DType::f32), m = put(start, DType::f32),
                       v = put(Matrix(1, kSize, 0.3), DType::f32);
    const DeviceMatrix sum = put_row(std::vector<int64_t>(ExactSum::kLimbs), DType::i64);
    cpu->adam({w, m, v}, gradient, {.step_size = 0.1F});
    cpu->sum_of_squares(sum, w);
    return std::pair(w.read().values, exact_sum(sum));
  };
  const auto alone = update(1);
  for (const int threads : {2, 5}) EXPECT_TRUE(update(threads) == alone) << threads;
}

// Replicas may run on unlike processors. The reference rounds after every operation.
TEST_F(Cpu, AdamFusesNothing) {
  const Matrix start = random(DType::f32, 1, 999), gradient = random(DType::f32, 1, 999);
  const DeviceMatrix w = put(start, DType::f32), m = put(start, DType::f32), v = put(Matrix(1, 999, 0.25), DType::f32);
  const AdamStep step{.decay = 0.97F, .step_size = 0.1F};
  device().adam({w, m, v}, put(gradient, DType::f32), step);
  const std::vector<float> actual = w.read_as<float>();
  for (size_t i = 0; i < actual.size(); ++i) {
    const auto g = static_cast<float>(gradient.values[i]), old = static_cast<float>(start.values[i]);
    const float first = step.beta1 * old + step.one_minus_beta1 * g;
    const float second = step.beta2 * 0.25F + step.one_minus_beta2 * g * g;
    ASSERT_EQ(actual[i], old * step.decay - step.step_size * first / (std::sqrt(second) + step.epsilon));
  }
}

TEST_F(Cpu, OpsTickAndLeaveOpenMPAsItWas) {
  const int threads = omp_get_max_threads();
  omp_set_num_threads(7);
  const uint64_t progress = activity::snapshot().progress;
  device().zero(blank(DType::f32, 1, 8));
  EXPECT_GT(activity::snapshot().progress, progress);
  EXPECT_EQ(omp_get_max_threads(), 7);
  omp_set_num_threads(threads);
}

TEST_F(Cpu, OneLongHeadOfAttentionTicksAllAlong) {
  const std::vector<int32_t> offsets{0, 2048};
  const DeviceMatrix on_device = put_row(offsets, DType::i32), x = put(random(DType::f32, 2048, 16), DType::f32);
  const auto like_x = [&] { return blank(DType::f32, 2048, 16); };
  const DeviceMatrix y = like_x(), dq = like_x(), dk = like_x(), dv = like_x(), stats = blank(DType::f32, 2048, 1);
  const AttentionInputs inputs{.q = x, .k = x, .v = x, .queries = {on_device, offsets}, .keys = {on_device, offsets}};
  const uint64_t before = activity::snapshot().progress;
  device().attention(y, stats, inputs);
  const uint64_t between = activity::snapshot().progress;
  device().attention_backward({dq, dk, dv}, x, y, stats, inputs);
  EXPECT_GT(between, before + 16);
  EXPECT_GT(activity::snapshot().progress, between + 16);
}

TEST_F(Cpu, ScratchGrowsLinearlyWithLength) {
  const auto bytes = [](int64_t length) {
    return device().scratch_bytes(
        {.tokens = length, .sequences = 1, .length = length, .width = 768, .heads = 12, .head_dim = 64});
  };
  EXPECT_GT(bytes(1 << 15), bytes(1 << 14));
  EXPECT_LE(bytes(1 << 15), 2 * bytes(1 << 14));
}

TEST_F(Cpu, AllocatesAlignedMemory) {
  for (const int64_t bytes : {0, 1, 5 << 20}) {
    EXPECT_EQ(reinterpret_cast<uintptr_t>(device().allocate(bytes, Memory::device).get()) % kBufferAlignment, 0U);
  }
}

TEST_F(Cpu, NeedsAThread) {
  EXPECT_THROW(open_cpu_device(0), Error);
}

}  // namespace
}  // namespace weft::test
