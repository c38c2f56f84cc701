#pragma once

#include <array>
#include <bit>
#include <cmath>
#include <limits>

#include "core/numbers.hpp"

namespace weft {

// A sum of floats with no rounding, so its value does not depend on the order of the terms or on how they are shared
// among threads and ranks. Limb i counts units of 2^(32 i - 149); the last counts terms that were not finite. Two sums
// are merged by adding their limbs. On a device it is an i64[1, kLimbs] tensor, updated with integer atomics.
struct ExactSum {
  static constexpr int kLimbs = 12;
  static constexpr int kNotFinite = kLimbs - 1;

  // What one float adds: `low` to limbs[limb] and, if it is not zero, `high` to limbs[limb + 1].
  struct Term {
    int limb;
    int64_t low;
    int64_t high;
  };

  static constexpr Term split(float value) {
    const auto bits = std::bit_cast<uint32_t>(value);
    const auto exponent = static_cast<int>(bits >> 23 & 0xFF);
    if (exponent == 0xFF) return {kNotFinite, 1, 0};
    const int shift = exponent == 0 ? 0 : exponent - 1;
    const int64_t wide = static_cast<int64_t>((bits & 0x7FFFFF) | (exponent == 0 ? 0 : 0x800000)) << (shift % 32);
    const int64_t sign = bits >> 31 != 0 ? -1 : 1;
    return {shift / 32, sign * (wide & 0xFFFFFFFF), sign * (wide >> 32)};
  }

  // There is room for 2^31 terms between calls of carry().
  constexpr void add(float value) {
    const Term term = split(value);
    limbs[term.limb] += term.low;
    if (term.high != 0) limbs[term.limb + 1] += term.high;
  }

  constexpr void merge(const ExactSum& other) {
    for (int i = 0; i < kLimbs; ++i) limbs[i] += other.limbs[i];
  }

  // Brings all limbs but the highest into [0, 2^32) without changing the value.
  constexpr void carry() {
    for (int i = 0; i + 1 < kNotFinite; ++i) {
      limbs[i + 1] += limbs[i] >> 32;
      limbs[i] &= 0xFFFFFFFF;
    }
  }

  // NaN if any term was not finite.
  double value() const {
    if (limbs[kNotFinite] != 0) return std::numeric_limits<double>::quiet_NaN();
    ExactSum digits = *this;
    digits.carry();
    double total = 0;
    for (int i = kNotFinite - 1; i >= 0; --i) total += std::ldexp(static_cast<double>(digits.limbs[i]), 32 * i - 149);
    return total;
  }

  std::array<int64_t, kLimbs> limbs{};
};

}  // namespace weft
