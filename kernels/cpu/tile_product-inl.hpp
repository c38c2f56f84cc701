// Products of small tiles that are already in cache. Their factors are fp32, or pairs of bf16.
#if defined(WEFT_TILE_PRODUCT_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef WEFT_TILE_PRODUCT_INL
#undef WEFT_TILE_PRODUCT_INL
#else
#define WEFT_TILE_PRODUCT_INL
#endif

#include "kernels/cpu/pairs-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace weft::cpu::HWY_NAMESPACE {

// The left factor is read one element at a time, so it may have either orientation.
struct LeftFactor {
  const float* data;
  int64_t row_step;
  int64_t depth_step;
};

inline LeftFactor as_stored(Panel panel) {
  return {panel.data, panel.stride, 1};
}
inline LeftFactor transposed(Panel panel) {
  return {panel.data, 1, panel.stride};
}

struct TileProduct {
  LeftFactor left;
  Panel right;
  int64_t rows;
  int64_t cols;   // rounded up to whole vectors
  int64_t depth;  // in floats or pairs
  bool accumulate;
};

namespace registers {

// Six rows of sums, one row of the right factor and one element of the left fill the register file.
inline constexpr int kMostVectors = HWY_TARGET <= HWY_AVX3 || HWY_ARCH_ARM_A64 ? 4 : 2;

// A block of a result, held in registers.
template <int Rows, int Vectors, bool Paired>
class Block {
 public:
  HWY_INLINE Block(Panel result, bool accumulate) {
#pragma GCC unroll 24
    for (int i = 0; i < Rows * Vectors; ++i) sums_[i] = accumulate ? load(place(result, i)) : splat(0);
  }

  // Adds a column of the left factor times a row of the right.
  HWY_INLINE void add(const float* left, int64_t row_step, const float* right) {
    Floats row[Vectors];
#pragma GCC unroll 4
    for (int j = 0; j < Vectors; ++j) row[j] = load(right + j * kLanes);
#pragma GCC unroll 8
    for (int i = 0; i < Rows; ++i) {
      const Floats factor = splat(left[i * row_step]);
#pragma GCC unroll 4
      for (int j = 0; j < Vectors; ++j) {
        Floats& sum = sums_[i * Vectors + j];
        sum = Paired ? add_pair_products(factor, row[j], sum) : hn::MulAdd(factor, row[j], sum);
      }
    }
  }

  HWY_INLINE void write(Panel result) const {
#pragma GCC unroll 24
    for (int i = 0; i < Rows * Vectors; ++i) store(sums_[i], place(result, i));
  }

 private:
  static HWY_INLINE float* place(Panel result, int i) { return result.row(i / Vectors) + i % Vectors * kLanes; }

  Floats sums_[Rows * Vectors];
};

template <int Rows, int Vectors, bool Paired>
HWY_INLINE void multiply_block(Panel result, const float* left, const float* right, const TileProduct& product) {
  Block<Rows, Vectors, Paired> block(result, product.accumulate);
  int64_t remaining = product.depth;
  do {
    block.add(left, product.left.row_step, right);
    left += product.left.depth_step;
    right += product.right.stride;
  } while (--remaining > 0);
  block.write(result);
}

// Computes blocks of `Rows` rows from `row` on while they fit, and returns the first row left over.
template <int Rows, int Vectors, bool Paired>
HWY_NOINLINE int64_t multiply_rows(Panel result, const TileProduct& shared, int64_t row, int64_t col) {
  const TileProduct product = shared;  // a copy that no store can alias
  for (; row + Rows <= product.rows; row += Rows) {
    multiply_block<Rows, Vectors, Paired>(result.from(row, col), product.left.data + row * product.left.row_step,
                                          product.right.data + col, product);
  }
  return row;
}

template <int Vectors, bool Paired>
HWY_INLINE void multiply_columns(Panel result, const TileProduct& product, int64_t col) {
  for (; col + (Vectors - 1) * kLanes < product.cols; col += Vectors * kLanes) {
    // Two blocks of four rows are quicker than six and two.
    TileProduct sixes = product;
    if (product.rows % 6 == 2 && product.rows >= 8) sixes.rows -= 8;
    int64_t row = multiply_rows<6, Vectors, Paired>(result, sixes, 0, col);
    if (row + 4 <= product.rows) row = multiply_rows<4, Vectors, Paired>(result, product, row, col);
    if (row + 2 <= product.rows) row = multiply_rows<2, Vectors, Paired>(result, product, row, col);
    if (row < product.rows) multiply_rows<1, Vectors, Paired>(result, product, row, col);
  }
  if constexpr (Vectors > 1) multiply_columns<Vectors / 2, Paired>(result, product, col);
}

}  // namespace registers

// result[rows, cols] = left[rows, depth] * right[depth, cols], or += that. The depth is at least 1.
inline HWY_NOINLINE void multiply(Panel result, const TileProduct& product, bool paired) {
  if (paired) return registers::multiply_columns<registers::kMostVectors, true>(result, product, 0);
  registers::multiply_columns<registers::kMostVectors, false>(result, product, 0);
}

}  // namespace weft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
