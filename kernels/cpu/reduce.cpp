#include "kernels/cpu/blocks.hpp"
#include "kernels/cpu/cpu_device.hpp"
#include "kernels/cpu/shared_sum.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/reduce.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/panel-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace weft::cpu::HWY_NAMESPACE {
namespace {

void column_sums(Tensor sums, ConstTensor x) {
  constexpr int64_t kRowsAtOnce = 8;
  float* const totals = sums.as<float>();
  with_constant_type(x, [=](ConstTensor typed) WEFT_INLINE {
    for (int64_t first = 0; first < typed.rows; first += kRowsAtOnce) {
      const int64_t end = std::min(first + kRowsAtOnce, typed.rows);
      for_each_vector(typed.cols, [=](Span at) WEFT_INLINE {
        Floats total = load(row_of(totals), at);
        for (int64_t row = first; row < end; ++row) total = total + load(row_of(typed, row), at);
        store(total, row_of(totals), at);
      });
    }
  });
}

void dot_rows(Tensor y, ConstTensor x, ConstTensor matrix) {
  constexpr int kStreams = 4;  // far apart in the matrix, so that each is one long run for the prefetcher
  const int64_t gap = ceil_div(matrix.rows, kStreams);
  for (int64_t first = 0; first < gap; ++first) {
    const auto col = [&](int stream) { return std::min(first + stream * gap, matrix.rows - 1); };
    const Row<const std::byte> rows[kStreams] = {row_of(matrix, col(0)), row_of(matrix, col(1)), row_of(matrix, col(2)),
                                                 row_of(matrix, col(3))};
    for (int64_t row = 0; row < x.rows; ++row) {
      const Row input = row_of(x, row);
      Floats sums[kStreams] = {splat(0), splat(0), splat(0), splat(0)};
      for_each_vector(x.cols, [&](Span at) WEFT_INLINE {
        const Floats factor = load(input, at);
#pragma GCC unroll 4
        for (int i = 0; i < kStreams; ++i) sums[i] = hn::MulAdd(factor, load(rows[i], at), sums[i]);
      });
#pragma GCC unroll 4
      for (int i = 0; i < kStreams; ++i) y.row_range(row, 1).as<float>()[col(i)] = sum_of(sums[i]);
    }
  }
}

ExactSum sum_squares(ConstTensor x) {
  const Row values = row_of(x, 0);
  ExactSum total;
  for (int64_t block = 0; block < x.size(); block += kSumBlock) {
    Floats even = splat(0);
    Floats odd = splat(0);
#pragma GCC unroll 8
    for (int64_t i = 0; i < kSumBlock; i += 2 * kLanes) {
      const Floats first = load(values, {block + i, kLanes});
      const Floats second = load(values, {block + i + kLanes, kLanes});
      even = hn::MulAdd(first, first, even);
      odd = hn::MulAdd(second, second, odd);
    }
    total.add(sum_of(even + odd));
  }
  return total;
}

// AVX2 cannot convert between floats and 64-bit integers, so both directions go through doubles.
using DoubleTag = hn::ScalableTag<double>;
using Doubles = hn::Vec<DoubleTag>;
constexpr DoubleTag kDoubles;
constexpr hn::RebindToSigned<DoubleTag> kLongs;
constexpr hn::RebindToUnsigned<DoubleTag> kBits;
constexpr hn::Rebind<float, DoubleTag> kHalfOfFloats;
constexpr int64_t kWideLanes = hn::MaxLanes(kDoubles);

// Rounds |x| <= 2^62 to even, as two's complement. Adding 1.5 * 2^(52 + n) leaves round(x / 2^n) in the low bits.
HWY_INLINE auto round_to_integer(Doubles x) {
  const Doubles high_shifter = hn::Set(kDoubles, 0x1.8p84);
  const Doubles low_shifter = hn::Set(kDoubles, 0x1.8p52);
  const Doubles high = x + high_shifter;
  const Doubles low = (x - (high - high_shifter)) + low_shifter;
  return hn::ShiftLeft<32>(hn::BitCast(kBits, high)) + (hn::BitCast(kBits, low) - hn::BitCast(kBits, low_shifter));
}

// Returns the number of faults.
int64_t add_fixed(uint64_t* sum, const float* terms, int64_t size, FixedPoint format) {
  int64_t faults = 0;
  const auto add_vector = [&faults, format](uint64_t* to, const float* from) WEFT_INLINE {
    const Doubles x = hn::PromoteTo(kDoubles, hn::LoadU(kHalfOfFloats, from)) * hn::Set(kDoubles, format.scale);
    const auto fits = hn::Abs(x) <= hn::Set(kDoubles, format.limit);
    faults += kWideLanes - static_cast<int64_t>(hn::CountTrue(kDoubles, fits));
    hn::StoreU(hn::LoadU(kBits, to) + round_to_integer(hn::IfThenElseZero(fits, x)), kBits, to);
  };
  const int64_t whole = size / kWideLanes * kWideLanes;
  for (int64_t i = 0; i < whole; i += kWideLanes) add_vector(sum + i, terms + i);
  uint64_t last_sums[kWideLanes] = {};
  float last_terms[kWideLanes] = {};
  std::copy(sum + whole, sum + size, last_sums);
  std::copy(terms + whole, terms + size, last_terms);
  add_vector(last_sums, last_terms);
  std::copy_n(last_sums, size - whole, sum + whole);
  return faults;
}

void from_fixed(float* y, const int64_t* x, int64_t size, float scale) {
  const auto constant = [](uint64_t value) WEFT_INLINE { return hn::Set(kBits, value); };
  int64_t i = 0;
  for (; i + kWideLanes <= size; i += kWideLanes) {
    // A number too long for a double would be rounded twice, so its low 12 bits become one sticky bit.
    const auto bits = hn::BitCast(kBits, hn::LoadU(kLongs, x + i));
    const auto is_short = hn::ShiftRight<54>(bits + constant(uint64_t{1} << 53)) == constant(0);
    const auto sticky = hn::AndNot(constant(0xFFF), bits | ((bits & constant(0xFFF)) + constant(0xFFF)));
    const Doubles exact = hn::ConvertTo(kDoubles, hn::BitCast(kLongs, hn::IfThenElse(is_short, bits, sticky)));
    hn::StoreU(hn::DemoteTo(kHalfOfFloats, exact) * hn::Set(kHalfOfFloats, scale), kHalfOfFloats, y + i);
  }
  for (; i < size; ++i) y[i] = static_cast<float>(x[i]) * scale;
}

}  // namespace
}  // namespace weft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace weft::cpu {

void add_column_sums(Tensor sums, ConstTensor x) {
  WEFT_SIMD(column_sums)(sums, x);
}

void dot_rows(Tensor y, ConstTensor x, ConstTensor matrix) {
  WEFT_SIMD(dot_rows)(y, x, matrix);
}

void CpuDevice::sum_of_squares(Tensor sum, ConstTensor x) {
  team_.run(x.size(), [&](Worker worker) {
    const Range mine = worker.share(x.size(), kSumBlock);
    merge_atomically(sum.as<int64_t>(), WEFT_SIMD(sum_squares)(x.flat(mine)));
  });
}

void CpuDevice::add_fixed_point(Tensor sum, Tensor faults, ConstTensor terms, FixedPoint format) {
  team_.run(2 * terms.size(), [&](Worker worker) {
    const Range mine = worker.share(terms.cols, kLineGrain);
    int64_t count = 0;
    for (int64_t row = 0; row < terms.rows; ++row) {
      count += WEFT_SIMD(add_fixed)(sum.as<uint64_t>() + mine.begin, terms.row_range(row, 1).as<float>() + mine.begin,
                                    mine.size(), format);
    }
    std::atomic_ref(*faults.as<int64_t>()).fetch_add(count, std::memory_order_relaxed);
  });
}

void CpuDevice::from_fixed_point(Tensor y, ConstTensor x, float scale) {
  team_.run(2 * y.size(), [&](Worker worker) {
    const Range mine = worker.share(y.size(), kLineGrain);
    WEFT_SIMD(from_fixed)(y.as<float>() + mine.begin, x.as<int64_t>() + mine.begin, mine.size(), scale);
  });
}

}  // namespace weft::cpu
#endif
