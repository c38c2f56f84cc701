// Operands in bf16, for processors that multiply such numbers two at a time. Neighbours along a matmul's depth share
// the place of one float, the earlier in its low half. So panels of pairs are moved and transposed like any others.
#if defined(WEFT_PAIRS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef WEFT_PAIRS_INL
#undef WEFT_PAIRS_INL
#else
#define WEFT_PAIRS_INL
#endif

#include "kernels/cpu/panel-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace weft::cpu::HWY_NAMESPACE {

// sum + a.high * b.high + a.low * b.low. With AVX-512 the caller must know that the processor has its bf16 extension,
// for which Highway 1.0 has no target. The other targets emulate it, for the tests.
HWY_INLINE Floats add_pair_products(Floats a, Floats b, Floats sum) {
#if HWY_TARGET == HWY_AVX3
  asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
  return sum;
#else
  const auto low = [](Floats x) WEFT_INLINE { return hn::BitCast(kFloats, hn::ShiftLeft<16>(hn::BitCast(kWords, x))); };
  const Floats high = hn::BitCast(kFloats, splat_word(0xFFFF0000));
  return hn::MulAdd(low(a), low(b), hn::MulAdd(hn::And(a, high), hn::And(b, high), sum));
#endif
}

// Rounds to the nearest, and a tie away from zero. A NaN stays one unless it has a payload in its low half, which
// neither a widened bf16 nor arithmetic gives it.
HWY_INLINE Floats pair_of(Floats low, Floats high) {
  const auto rounded = [](Floats x) WEFT_INLINE { return hn::BitCast(kWords, x) + splat_word(0x8000); };
  return hn::BitCast(kFloats, hn::ShiftRight<16>(rounded(low)) | (rounded(high) & splat_word(0xFFFF0000)));
}

// The pairs of rows `row` and `row` + 1 of a bf16 matrix. Past its end is a row of zeros.
HWY_INLINE Floats load_pairs(ConstTensor matrix, int64_t row, Span at) {
  matrix.dtype = DType::bf16;
  const auto bits = [&](int64_t index) WEFT_INLINE {
    return hn::BitCast(kWords, load(Row<const std::byte>{matrix.data + 2 * index * matrix.stride, DType::bf16}, at));
  };
  const Words low = hn::ShiftRight<16>(bits(row));
  return hn::BitCast(kFloats, row + 1 < matrix.rows ? low | bits(row + 1) : low);
}

// to[rows, cols / 2], from a bf16 matrix whose depth runs along its rows. They are padded with zeros.
inline void pair_columns(Panel to, ConstTensor from) {
  const int64_t pairs = from.cols / 2;
  for (int64_t i = 0; i < from.rows; ++i) {
    prefetch_row(from, i + kRowsAhead, {0, from.cols});
    const std::byte* row = from.data + 2 * i * from.stride;
    if (from.cols % 2 != 0) store(splat(0), to.row(i) + pairs / kLanes * kLanes);
    widen_row(to.row(i), {row, DType::f32}, pairs);
    if (from.cols % 2 != 0) std::memcpy(to.row(i) + pairs, row + 4 * pairs, 2);
  }
}

// to[rows / 2, cols], from one whose depth runs down its columns.
inline void pair_rows(Panel to, ConstTensor from) {
  for (int64_t i = 0; i < from.rows; i += 2) {
    prefetch_row(from, i + kRowsAhead, {0, from.cols});
    prefetch_row(from, i + kRowsAhead + 1, {0, from.cols});
    float* pairs = to.row(i / 2);
    for_each_vector(from.cols, [=](Span at) WEFT_INLINE { store(load_pairs(from, i, at), pairs + at.first); });
  }
}

// The same two for fp32 panels with whole vectors in their rows.
inline void round_columns(Panel to, Panel from, int64_t rows, int64_t cols) {
  for (int64_t i = 0; i < rows; ++i) {
    const Row<std::byte> halves{reinterpret_cast<std::byte*>(to.row(i)), DType::bf16};
    for (int64_t col = 0; col < cols; col += kLanes) {
#if HWY_TARGET == HWY_AVX3
      __m256i rounded;
      asm("vcvtneps2bf16 %1, %0" : "=v"(rounded) : "v"(load(from.row(i) + col).raw));
      std::memcpy(halves.data + 2 * col, &rounded, sizeof rounded);
#else
      store(load(from.row(i) + col), halves, {col, kLanes});
#endif
    }
  }
}

inline void round_rows(Panel to, Panel from, int64_t rows, int64_t cols) {
  for (int64_t i = 0; i < rows; i += 2) {
    for (int64_t col = 0; col < cols; col += kLanes) {
      const Floats high = i + 1 < rows ? load(from.row(i + 1) + col) : splat(0);
      store(pair_of(load(from.row(i) + col), high), to.row(i / 2) + col);
    }
  }
}

}  // namespace weft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
