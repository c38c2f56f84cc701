// The host's definitions that every back end shares.
#include <gtest/gtest.h>

#include <cmath>
#include <vector>

#include "kernels/dropout.hpp"
#include "kernels/exact_sum.hpp"
#include "kernels/half.hpp"

namespace weft {
namespace {

struct Format {
  int fraction_bits;
  int bias;
  float (*widen)(uint16_t);
  uint16_t (*narrow)(float);

  int infinity() const { return 0x7FFF >> fraction_bits << fraction_bits; }

  // By IEEE 754's formula, which makes infinity the next power of two.
  double magnitude(int bits) const {
    const int exponent = bits >> fraction_bits;
    const int significand = (bits & ((1 << fraction_bits) - 1)) + (exponent > 0 ? 1 << fraction_bits : 0);
    return std::ldexp(significand, std::max(exponent, 1) - bias - fraction_bits);
  }
};

TEST(Half, EveryValueAndEveryTieConverts) {
  for (const Format format : {Format{7, 127, bf16_to_float, float_to_bf16}, {10, 15, f16_to_float, float_to_f16}}) {
    for (int bits = 0; bits < format.infinity(); ++bits) {
      const auto value = static_cast<float>(format.magnitude(bits));
      const auto tie = static_cast<float>((format.magnitude(bits) + format.magnitude(bits + 1)) / 2);
      ASSERT_EQ(format.widen(bits), value);
      ASSERT_EQ(format.widen(bits | 0x8000), -value);
      ASSERT_EQ(format.narrow(-value), bits | 0x8000);
      ASSERT_EQ(format.narrow(std::nextafter(tie, 0.0F)), bits);
      ASSERT_EQ(format.narrow(tie), bits + bits % 2);
      ASSERT_EQ(format.narrow(std::nextafter(tie, HUGE_VALF)), bits + 1);
    }
    EXPECT_EQ(format.widen(format.narrow(-HUGE_VALF)), -HUGE_VALF);
    for (const uint32_t nan : {0x7F800001U, 0xFFFFFFFFU}) {
      EXPECT_TRUE(std::isnan(format.widen(format.narrow(std::bit_cast<float>(nan)))));
    }
  }
}

TEST(ExactSum, LosesNothingInAnyOrder) {
  std::vector<float> terms;
  for (uint32_t i = 0; i < 5000; ++i) {
    if (const auto term = std::bit_cast<float>(mix32(i)); std::isfinite(term)) terms.push_back(term);
  }
  for (const float rest : {0x1p-149F, -0x1p-149F, -3.25F, 0.0F, 3e38F}) {
    ExactSum forward;
    ExactSum backward;
    forward.add(rest);
    for (size_t i = 0; i < terms.size(); ++i) {
      forward.add(terms[i]);
      backward.add(-terms[terms.size() - 1 - i]);
    }
    forward.carry();
    forward.merge(backward);
    EXPECT_EQ(forward.value(), rest);
  }
}

TEST(ExactSum, IsNaNAfterATermThatIsNotFinite) {
  ExactSum sum;
  sum.add(HUGE_VALF);
  sum.add(-HUGE_VALF);
  EXPECT_TRUE(std::isnan(sum.value()));
}

// Consecutive row keys are the hardest case for the hash. Each count must be within four standard deviations.
TEST(Dropout, KeepsTheRightShareIndependently) {
  constexpr uint32_t kSide = 512;
  for (const float probability : {0.1F, 0.5F}) {
    const auto kept = [&](uint32_t row, uint32_t site, uint32_t head, uint32_t col) {
      return dropout_draw(dropout_row_seed(row, site, head), col) >= Dropout{probability}.threshold();
    };
    std::array<double, 5> counts{};
    for (uint32_t row = 0; row < kSide; ++row) {
      for (uint32_t col = 0; col < kSide; ++col) {
        if (!kept(2 * row, 0, 0, 2 * col)) continue;
        counts[0] += 1;
        counts[1] += kept(2 * row + 1, 0, 0, 2 * col) ? 1 : 0;
        counts[2] += kept(2 * row, 1, 0, 2 * col) ? 1 : 0;
        counts[3] += kept(2 * row, 0, 1, 2 * col) ? 1 : 0;
        counts[4] += kept(2 * row, 0, 0, 2 * col + 1) ? 1 : 0;
      }
    }
    for (size_t i = 0; i < counts.size(); ++i) {
      const double share = std::pow(1 - probability, i == 0 ? 1 : 2);
      EXPECT_NEAR(counts[i], share * kSide * kSide, 4 * kSide * std::sqrt(share * (1 - share))) << i;
    }
  }
}

}  // namespace
}  // namespace weft
