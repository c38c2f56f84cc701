// The ops of the update, and copies.
#include <cmath>

#include "harness.hpp"
#include "kernels/exact_sum.hpp"

namespace weft::test {
namespace {

constexpr int64_t kSizes[] = {1, 7, 64, 1003, 30011};
constexpr Placement kFlatPlacements[] = {Placement::dense, Placement::misaligned};
constexpr AdamStep kStep{.gradient_scale = 0.37F, .decay = 0.99F, .step_size = 0.02F, .epsilon = 1e-3F};

using FlatOps = OpTest;

class Adam : public TypedOpTest {
 protected:
  struct State {
    Matrix weights, first, second, working;
  };

  State random_state(int64_t size) {
    State state{random(DType::f32, 1, size), random(DType::f32, 1, size), random(DType::f32, 1, size)};
    for (double& value : state.second.values) value = std::abs(value);
    return state;
  }

  // Calls the op on each piece between consecutive cuts.
  static State run(const State& state, const Matrix& gradient, const std::vector<int64_t>& cuts, Placement placement) {
    const auto place = [&](const Matrix& matrix) { return put(matrix, DType::f32, placement); };
    const DeviceMatrix w = place(state.weights), m = place(state.first), v = place(state.second), g = place(gradient);
    const bool has_copy = dtype() != DType::f32;
    const DeviceMatrix working = has_copy ? blank(dtype(), 1, gradient.cols, placement) : DeviceMatrix();
    for (size_t i = 1; i < cuts.size(); ++i) {
      const auto piece = [&](Tensor whole) { return whole.empty() ? whole : whole.flat({cuts[i - 1], cuts[i]}); };
      device().adam({piece(w), piece(m), piece(v), piece(working)}, piece(g), kStep);
    }
    return {w.read(), m.read(), v.read(), has_copy ? working.read() : w.read()};
  }
};

TEST_P(Adam, MatchesTheFormula) {
  for (const int64_t size : kSizes) {
    State expected = random_state(size);
    const Matrix gradient = random(DType::f32, 1, size, 4);
    State actual = run(expected, gradient, {0, size}, Placement::dense);
    for (int64_t i = 0; i < size; ++i) {
      const double g = gradient(0, i) * kStep.gradient_scale;
      const double m = expected.first(0, i) = kStep.beta1 * expected.first(0, i) + kStep.one_minus_beta1 * g;
      const double v = expected.second(0, i) = kStep.beta2 * expected.second(0, i) + kStep.one_minus_beta2 * g * g;
      expected.weights(0, i) =
          expected.weights(0, i) * kStep.decay - kStep.step_size * m / (std::sqrt(v) + kStep.epsilon);
      ASSERT_EQ(actual.working(0, i), round_to(dtype(), actual.weights(0, i)));
    }
    EXPECT_TRUE(near(actual.weights, expected.weights, DType::f32, 3e-7, 1));
    EXPECT_TRUE(near(actual.first, expected.first, DType::f32, 3e-7, 1));
    EXPECT_TRUE(near(actual.second, expected.second, DType::f32, 3e-7, 1));
  }
}

TEST_P(Adam, GivesTheSameBitsAtAnyOffset) {
  const State state = random_state(9001);
  const Matrix gradient = random(DType::f32, 1, 9001);
  const State whole = run(state, gradient, {0, 9001}, Placement::dense);
  const State pieces = run(state, gradient, {0, 1, 4, 21, 700, 8999, 9001}, Placement::misaligned);
  EXPECT_TRUE(whole.weights.values == pieces.weights.values && whole.first.values == pieces.first.values &&
              whole.second.values == pieces.second.values && whole.working.values == pieces.working.values);
}

WEFT_FOR_EACH_DTYPE(Adam);

TEST_F(FlatOps, SumOfSquaresDoesNotDependOnCuts) {
  constexpr int64_t kBlocks = 211;
  Matrix x = random(DType::f32, 1, kBlocks * kSumBlock);
  double expected = 0;
  for (int64_t i = 0; i < x.cols; ++i) {
    x(0, i) = std::ldexp(x(0, i), static_cast<int>(i / kSumBlock % 9) - 4);
    expected += x(0, i) * x(0, i);
  }
  const auto sum_in_pieces = [&](const std::vector<int64_t>& cuts, Placement placement) {
    const DeviceMatrix values = put(x, DType::f32, placement);
    const DeviceMatrix sum = put_row(std::vector<int64_t>(ExactSum::kLimbs), DType::i64);
    for (size_t i = 1; i < cuts.size(); ++i) {
      device().sum_of_squares(sum, values.view().flat({cuts[i - 1] * kSumBlock, cuts[i] * kSumBlock}));
    }
    return exact_sum(sum);
  };
  const double whole = sum_in_pieces({0, kBlocks}, Placement::dense);
  EXPECT_NEAR(whole, expected, 2e-7 * expected);
  EXPECT_EQ(sum_in_pieces({0, 1, 4, 77, kBlocks}, Placement::misaligned), whole);
  x(0, 300) = HUGE_VAL;
  EXPECT_TRUE(std::isnan(sum_in_pieces({0, kBlocks}, Placement::dense)));
}

TEST_F(FlatOps, Add) {
  for (const int64_t size : kSizes) {
    for (const Placement placement : kFlatPlacements) {
      Matrix expected = random(DType::f32, 1, size);
      const Matrix x = random(DType::f32, 1, size);
      const DeviceMatrix sum = put(expected, DType::f32, placement), terms = put(x, DType::f32);
      device().add(sum, terms);
      for (int64_t i = 0; i < size; ++i) expected(0, i) = round_to(DType::f32, expected(0, i) + x(0, i));
      EXPECT_TRUE(sum.read().values == expected.values) << size;
    }
  }
}

TEST_F(FlatOps, ScaleAddRoundsEachProduct) {
  constexpr float kA = 0.9F;
  constexpr float kB = -0.37F;
  const auto rounded = [](double value) { return round_to(DType::f32, value); };
  for (const int64_t size : kSizes) {
    for (const Placement placement : kFlatPlacements) {
      Matrix expected = random(DType::f32, 1, size);
      const Matrix x = random(DType::f32, 1, size);
      const DeviceMatrix y = put(expected, DType::f32, placement), others = put(x, DType::f32);
      device().scale_add(y, kA, others, kB);
      for (int64_t i = 0; i < size; ++i) expected(0, i) = rounded(rounded(kA * expected(0, i)) + rounded(kB * x(0, i)));
      EXPECT_TRUE(y.read().values == expected.values) << size;
    }
  }
}

TEST_F(FlatOps, AddFixedPointRoundsTiesToEven) {
  constexpr FixedPoint kFormat{0x1p30F, 0x1p61F};
  for (const int64_t size : kSizes) {
    Matrix terms = random(DType::f32, 3, size);
    for (double& term : terms.values) {
      const bool tie = random_bits() % 4 == 0;
      term = tie ? (std::floor(term * 8) + 0.5) / kFormat.scale
                 : std::ldexp(term, static_cast<int>(random_bits() % 66) - 34);
    }
    terms(0, 0) = -kFormat.limit / kFormat.scale;
    std::vector<int64_t> expected(size);
    for (int64_t& value : expected) value = static_cast<int32_t>(random_bits());
    const DeviceMatrix sum = put_row(expected, DType::i64, Placement::misaligned);
    const DeviceMatrix faults = put_row<int64_t>({0}, DType::i64);
    const DeviceMatrix device_terms = put(terms, DType::f32, size % 2 == 0 ? Placement::dense : Placement::strided);
    device().add_fixed_point(sum, faults, device_terms, kFormat);
    for (size_t i = 0; i < terms.values.size(); ++i) expected[i % size] += std::llrint(terms.values[i] * kFormat.scale);
    EXPECT_TRUE(sum.read_as<int64_t>() == expected) << size;
    EXPECT_EQ(faults.read_as<int64_t>()[0], 0);
  }
}

TEST_F(FlatOps, AddFixedPointCountsFaults) {
  for (const double bad : {std::nan(""), HUGE_VAL, -HUGE_VAL, 256.5, -256.5, 3e38}) {
    for (const int64_t place : {0, 36}) {
      Matrix terms(1, 37, 256);
      terms(0, place) = bad;
      const DeviceMatrix sum = put_row(std::vector<int64_t>(37, 5), DType::i64);
      const DeviceMatrix faults = put_row<int64_t>({10}, DType::i64), device_terms = put(terms, DType::f32);
      device().add_fixed_point(sum, faults, device_terms, {4, 1024});
      std::vector<int64_t> expected(37, 1029);
      expected[place] = 5;
      EXPECT_TRUE(sum.read_as<int64_t>() == expected) << bad;
      EXPECT_GT(faults.read_as<int64_t>()[0], 10) << bad;
    }
  }
}

TEST_F(FlatOps, FromFixedPointRoundsOnce) {
  std::vector<int64_t> x{0, std::numeric_limits<int64_t>::min(), std::numeric_limits<int64_t>::max()};
  // Just beside a tie in fp32, where rounding to a double first would make it one.
  for (int bit = 24; bit < 63; ++bit) {
    for (const int64_t nudge : {-1, 0, 1}) {
      for (const int64_t halves : {1, 3, -1, -3}) {
        x.push_back((halves < 0 ? -1 : 1) * (int64_t{1} << bit) + halves * (int64_t{1} << (bit - 24)) + nudge);
      }
    }
  }
  while (x.size() < 9001) {
    const uint64_t high = random_bits();
    x.push_back(static_cast<int64_t>(high << 32 | random_bits()) >> high % 60);
  }
  for (const Placement placement : kFlatPlacements) {
    const DeviceMatrix integers = put_row(x, DType::i64, placement), y = blank(DType::f32, 1, 9001, placement);
    device().from_fixed_point(y, integers, 0.3F);
    const std::vector<float> actual = y.read_as<float>();
    for (size_t i = 0; i < x.size(); ++i) ASSERT_EQ(actual[i], static_cast<float>(x[i]) * 0.3F) << x[i];
  }
}

TEST_F(FlatOps, CopyConvertsToNearestEven) {
  // Ties, the largest numbers, overflows and subnormals of both 16-bit types.
  constexpr double kEdges[] = {1 + 0x1p-8, 1 + 0x3p-8, 1 + 0x1p-11, 1 + 0x3p-11, 65519,    65520,    -1e30,
                               3.4e38,     HUGE_VAL,   -HUGE_VAL,   0x1p-25,     -0x3p-25, 0x1p-130, 0};
  constexpr DType kTypes[] = {DType::f32, DType::bf16, DType::f16};
  for (const DType from : kTypes) {
    for (const DType to : kTypes) {
      for (const Placement placement : {Placement::dense, Placement::strided}) {
        SCOPED_TRACE(fmt::format("{} to {}", name_of(from), name_of(to)));
        Matrix x = random(from, 131, 133, 100);
        for (size_t i = 0; i < std::size(kEdges); ++i) x.values[i] = round_to(from, kEdges[i]);
        x.values.back() = std::nan("");
        const DeviceMatrix source = put(x, from, placement), y = blank(to, x.rows, x.cols, placement);
        device().copy(y, source);
        const Matrix actual = y.read();
        for (size_t i = 0; i + 1 < x.values.size(); ++i) ASSERT_EQ(actual.values[i], round_to(to, x.values[i])) << i;
        EXPECT_TRUE(std::isnan(actual.values.back()));
      }
    }
  }
}

TEST_F(FlatOps, CopyAndZeroTakeEveryType) {
  for (const DType dtype : {DType::f32, DType::bf16, DType::f16, DType::i32, DType::i64}) {
    for (const int64_t cols : {1, 4001}) {
      std::vector<uint16_t> bits(5 * cols * size_of(dtype) / 2);
      for (uint16_t& value : bits) value = static_cast<uint16_t>(random_bits());
      DeviceMatrix x = blank(dtype, 5, cols, Placement::strided);
      x.write_bytes(bits.data());
      const DeviceMatrix y = blank(dtype, 5, cols, Placement::misaligned);
      device().copy(y, x);
      EXPECT_TRUE(y.read_as<uint16_t>() == bits) << name_of(dtype);
      device().zero(y);
      EXPECT_TRUE(y.read_as<uint16_t>() == std::vector<uint16_t>(bits.size())) << name_of(dtype);
    }
  }
}

}  // namespace
}  // namespace weft::test
