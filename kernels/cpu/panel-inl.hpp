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

// to[cols, rows] = the transpose of from[rows, cols]. Both sizes are padded to whole vectors with zeros.
inline void transpose(const Panel to, const Panel from, int64_t rows, int64_t cols) {
  const int64_t padded_rows = round_up(rows, kLanes);
  std::fill(from.row(rows), from.row(padded_rows), 0.0F);
#if HWY_TARGET == HWY_SCALAR
  for (int64_t col = 0; col < cols; ++col) {
    for (int64_t row = 0; row < rows; ++row) std::memcpy(to.row(col) + row, from.row(row) + col, sizeof(float));
  }
#else
  const hn::FixedTag<float, 4> four;
  for (int64_t row = 0; row < padded_rows; row += 4) {
    for (int64_t col = 0; col < cols; col += 4) {
      const auto in = [&](int i) WEFT_INLINE { return hn::LoadU(four, from.row(row + i) + col); };
      const auto even_low = hn::InterleaveLower(four, in(0), in(2));
      const auto even_high = hn::InterleaveUpper(four, in(0), in(2));
      const auto odd_low = hn::InterleaveLower(four, in(1), in(3));
      const auto odd_high = hn::InterleaveUpper(four, in(1), in(3));
      hn::StoreU(hn::InterleaveLower(four, even_low, odd_low), four, to.row(col) + row);
      hn::StoreU(hn::InterleaveUpper(four, even_low, odd_low), four, to.row(col + 1) + row);
      hn::StoreU(hn::InterleaveLower(four, even_high, odd_high), four, to.row(col + 2) + row);
      hn::StoreU(hn::InterleaveUpper(four, even_high, odd_high), four, to.row(col + 3) + row);
    }
  }
#endif
}

}  // namespace weft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
