#include <array>

#include "kernels/cpu/blocks.hpp"
#include "kernels/cpu/cpu_device.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/epilogue.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace weft::cpu::HWY_NAMESPACE {
namespace {

// A block of a matrix, from the tile's first row and column on. One that is absent is false.
template <class Byte>
struct Rows {
  Rows(const TensorView<Byte>& matrix, const Tile& tile)
      : first(row_of(matrix, tile.rows.begin, tile.cols.begin)), stride(matrix.stride * size_of(matrix.dtype)) {}

  explicit operator bool() const { return static_cast<bool>(first); }
  Row<Byte> operator[](int64_t row) const { return {first.data + row * stride, first.dtype}; }

  Row<Byte> first;
  int64_t stride;
};

// result = residual + dropout(transform(the tile + bias, row, span)). Most tiles are three vectors wide, so the inner
// loop runs down a few rows.
template <class Transform>
HWY_INLINE void write_tile(const Output& output, const Tile& tile, const Transform& transform) {
  constexpr int64_t kRowsAtOnce = 8;
  const float* const values = tile.values.as<float>();
  const int64_t stride = tile.values.stride;
  const int64_t first_col = tile.cols.begin;
  const Rows result(output.result, tile);
  const Rows residual(output.epilogue.residual, tile);
  const Row bias = row_of(output.bias, 0, first_col);
  const DropoutMask mask(output.epilogue.dropout);
  for (int64_t first = 0; first < tile.rows.size(); first += kRowsAtOnce) {
    const int64_t end = std::min(first + kRowsAtOnce, tile.rows.size());
    uint32_t seeds[kRowsAtOnce];
    for (int64_t row = first; mask && row < end; ++row) seeds[row - first] = mask.seed(tile.rows.begin + row);
    for_each_vector(tile.cols.size(), [&](Span at) WEFT_INLINE {
      const Floats biases = bias ? load(bias, at) : splat(-0.0F);  // which changes no number
      for (int64_t row = first; row < end; ++row) {
        const Row<const std::byte> from{reinterpret_cast<const std::byte*>(values + row * stride), DType::f32};
        Floats x = transform(load(from, at) + biases, row, at);
        if (mask) x = x * mask.along_row(seeds[row - first], first_col + at.first);
        if (residual) x = x + load(residual[row], at);
        store(x, result[row], at);
      }
    });
  }
}

void finish_linear(const Output& output, const Tile& tile) {
  write_tile(output, tile, [](Floats x, int64_t, Span) WEFT_INLINE { return x; });
}

void finish_activated(const Output& output, const Tile& tile) {
  const Activation activation = output.epilogue.activation;
  const Rows pre_activation(output.epilogue.pre_activation, tile);
  write_tile(output, tile, [=](Floats x, int64_t row, Span at) WEFT_INLINE {
    if (pre_activation) store(x, pre_activation[row], at);
    return activate(activation, x);
  });
}

void finish_backward(const Output& output, const Tile& tile) {
  const Activation activation = output.epilogue.activation;
  const Rows pre_activation(output.epilogue.pre_activation, tile);
  write_tile(output, tile, [=](Floats x, int64_t row, Span at) WEFT_INLINE {
    return x * activation_slope(activation, load(pre_activation[row], at));
  });
}

void finish_scaled(const Output& output, const Tile& tile) {
  const float alpha = output.alpha;
  const float beta = output.beta;
  for (int64_t row = tile.rows.begin; row < tile.rows.end; ++row) {
    const Row<const std::byte> values{tile.values.row_range(row - tile.rows.begin, 1).data, DType::f32};
    const Row<const std::byte> addend{row_of(output.epilogue.residual, row, tile.cols.begin).data, DType::bf16};
    const Row<std::byte> result{row_of(output.result, row, tile.cols.begin).data, DType::bf16};
    for_each_vector(tile.cols.size(), [=](Span at) WEFT_INLINE {
      const Floats x = splat(alpha) * load(values, at);
      store(addend ? x + splat(beta) * load(addend, at) : x, result, at);
    });
  }
}

}  // namespace
}  // namespace weft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace weft::cpu {

void finish(const Output& output, const Tile& tile) {
  if (output.alpha != 1 || output.beta != 1) return WEFT_SIMD(finish_scaled)(output, tile);
  if (output.epilogue.activation == Activation::none) return WEFT_SIMD(finish_linear)(output, tile);
  if (output.backward) return WEFT_SIMD(finish_backward)(output, tile);
  WEFT_SIMD(finish_activated)(output, tile);
}

void CpuDevice::activate(Tensor y, ConstTensor x, Activation activation, const Dropout& dropout) {
  team_.run(2 * y.size(), [&](Worker worker) {
    const Range rows = worker.share(y.rows);
    const Output output{y, {.activation = activation, .dropout = dropout}};
    if (x.dtype == DType::f32) return finish(output, {x.row_range(rows.begin, rows.size()), rows, {0, y.cols}});
    constexpr int64_t kWidened = 1024;
    alignas(64) std::array<float, kWidened> floats;
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      for_each_part({0, y.cols}, kWidened, kLineGrain, [&](Range cols) {
        const Tensor values = fp32_matrix(floats.data(), 1, cols.size());
        convert(values, x.row_range(row, 1).col_range(cols.begin, cols.size()));
        finish(output, {values, {row, row + 1}, cols});
      });
    }
  });
}

}  // namespace weft::cpu
#endif
