// fp32 matrices in scratch memory, and copies to and from them.
#if defined(WEFT_PANEL_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef WEFT_PANEL_INL
#undef WEFT_PANEL_INL
#else
#define WEFT_PANEL_INL
#endif

#include "kernels/cpu/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace weft::cpu::HWY_NAMESPACE {

inline constexpr int64_t kRowsAhead = 16;

// Rows of scratch memory, which may be read and written in whole vectors.
struct Panel {
  float* data;
  int64_t stride;

  float* row(int64_t index) const { return data + index * stride; }
  Panel from(int64_t first_row, int64_t first_col) const { return {row(first_row) + first_col, stride}; }
};

// Takes panels from the front of a worker's scratch memory.
class PanelSource {
 public:
  explicit PanelSource(float* scratch) : next_(scratch) {}
  Panel take(int64_t rows, int64_t stride) { return {std::exchange(next_, next_ + rows * stride), stride}; }

 private:
  float* next_;
};

// Compiles body(tensor) once for each type, for loops so short that testing the type at each access would slow them.
template <class Byte, class Body>
HWY_INLINE void with_constant_type(TensorView<Byte> tensor, const Body& body) {
  const auto as = [&](DType dtype) {
    return TensorView<Byte>{tensor.data, dtype, tensor.rows, tensor.cols, tensor.stride};
  };
  if (tensor.dtype == DType::f32) return body(as(DType::f32));
  if (tensor.dtype == DType::bf16) return body(as(DType::bf16));
  body(as(DType::f16));
}

// Rows are padded with zeros.
HWY_INLINE void widen_row(float* to, Row<const std::byte> from, int64_t size) {
  for_each_vector(size, [=](Span at) WEFT_INLINE { store(load(from, at), to + at.first); });
}

inline void widen(Panel to, ConstTensor from) {
  with_constant_type(from, [=](ConstTensor typed) WEFT_INLINE {
    for (int64_t i = 0; i < typed.rows; ++i) {
      prefetch_row(typed, i + kRowsAhead, {0, typed.cols});
      widen_row(to.row(i), row_of(typed, i), typed.cols);
    }
  });
}

inline void narrow(Tensor to, Panel from) {
  for (int64_t i = 0; i < to.rows; ++i) {
    prefetch_row(to, i + kRowsAhead, {0, to.cols});
    const Row row = row_of(to, i);
    const float* wide = from.row(i);
    for_each_vector(to.cols, [=](Span at) WEFT_INLINE { store(load(wide + at.first), row, at); });
  }
}

// kLanes rows of one vector, in registers.
struct Square {
  Floats rows[kLanes];

  // Each round parts the even elements from the odd ones, and so moves one bit of an index from the column to the row.
  HWY_INLINE void store_transposed(Panel to) {
#if HWY_TARGET != HWY_SCALAR
#pragma GCC unroll 4
    for (int round = 1; round < kLanes; round *= 2) {
      const Square before = *this;
#pragma GCC unroll 8
      for (int64_t i = 0; i < kLanes / 2; ++i) {
        rows[i] = hn::ConcatEven(kFloats, before.rows[2 * i + 1], before.rows[2 * i]);
        rows[i + kLanes / 2] = hn::ConcatOdd(kFloats, before.rows[2 * i + 1], before.rows[2 * i]);
      }
    }
#endif
#pragma GCC unroll 16
    for (int i = 0; i < kLanes; ++i) store(rows[i], to.row(i));
  }
};

// to[cols, rows] = the transpose of from[rows, cols]. Both sizes are padded to whole vectors, the rows with zeros.
inline HWY_NOINLINE void transpose(const Panel to, const Panel from, int64_t rows, int64_t cols) {
  std::fill(from.row(rows), from.row(round_up(rows, kLanes)), 0.0F);
  for (int64_t row = 0; row < rows; row += kLanes) {
    for (int64_t col = 0; col < cols; col += kLanes) {
      Square square;
#pragma GCC unroll 16
      for (int i = 0; i < kLanes; ++i) square.rows[i] = load(from.row(row + i) + col);
      square.store_transposed(to.from(col, row));
    }
  }
}

}  // namespace weft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
