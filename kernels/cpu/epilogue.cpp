#include <array>

#include "kernels/cpu/blocks.hpp"
#include "kernels/cpu/cpu_device.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/epilogue.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/panel-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace weft::cpu::HWY_NAMESPACE {
namespace {

// result = residual + dropout(transform(the tile's row)), in one loop, so that arithmetic hides the cache misses.
template <class Transform>
HWY_INLINE void write_row(Tensor results, const Tile& tile, int64_t row, const Epilogue& epilogue,
                          const Transform& transform) {
  const int64_t first_col = tile.cols.begin;
  const Row<const std::byte> values{tile.values.row_range(row - tile.rows.begin, 1).data, DType::f32};
  const Row result = row_of(results, row, first_col);
  const Row residual = row_of(epilogue.residual, row, first_col);
  const DropoutMask mask(epilogue.dropout);
  const uint32_t seed = mask.seed(row);
  for_each_vector(tile.cols.size(), [&](Span at) WEFT_INLINE {
    Floats x = transform(load(values, at), at);
    if (mask) x = x * mask.along_row(seed, first_col + at.first);
    if (residual) x = x + load(residual, at);
    store(x, result, at);
  });
}

bool is_plain(const Epilogue& epilogue) {
  return epilogue.activation == Activation::none && !epilogue.dropout.active() && epilogue.residual.empty();
}

// The commonest case, logits and gradients of weights, in a loop with no branch.
void write_plain(Tensor results, const Tile& tile) {
  const ConstTensor values = tile.values;
  const Tensor block = results.row_range(tile.rows.begin, values.rows).col_range(tile.cols.begin, values.cols);
  if (block.data == values.data) return;  // an fp32 tile may lie in the result already
  with_constant_type(block, [=](Tensor typed) WEFT_INLINE {
    for (int64_t row = 0; row < values.rows; ++row) {
      const Row<const std::byte> from{values.row_range(row, 1).data, DType::f32};
      const Row to = row_of(typed, row);
      for_each_vector(values.cols, [=](Span at) WEFT_INLINE { store(load(from, at), to, at); });
    }
  });
}

void finish_forward(Tensor y, const Tile& tile, ConstTensor biases, const Epilogue& epilogue) {
  if (biases.empty() && is_plain(epilogue)) return write_plain(y, tile);
  const Activation activation = epilogue.activation;
  const Row bias = row_of(biases, 0, tile.cols.begin);
  const auto add_bias = [=](Floats x, Span at) WEFT_INLINE { return bias ? x + load(bias, at) : x; };
  for (int64_t row = tile.rows.begin; row < tile.rows.end; ++row) {
    if (activation == Activation::none) {
      write_row(y, tile, row, epilogue, add_bias);
      continue;
    }
    const Row pre_activation = row_of(epilogue.pre_activation, row, tile.cols.begin);
    write_row(y, tile, row, epilogue, [=](Floats matmul, Span at) WEFT_INLINE {
      const Floats x = add_bias(matmul, at);
      if (pre_activation) store(x, pre_activation, at);
      return activate(activation, x);
    });
  }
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

void finish_backward(Tensor dx, const Tile& tile, const Epilogue& epilogue) {
  if (is_plain(epilogue)) return write_plain(dx, tile);
  const Activation activation = epilogue.activation;
  for (int64_t row = tile.rows.begin; row < tile.rows.end; ++row) {
    const Row pre_activation = row_of(epilogue.pre_activation, row, tile.cols.begin);
    write_row(dx, tile, row, epilogue, [=](Floats x, Span at) WEFT_INLINE {
      return activation == Activation::none ? x : x * activation_slope(activation, load(pre_activation, at));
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
  if (output.backward) return WEFT_SIMD(finish_backward)(output.result, tile, output.epilogue);
  WEFT_SIMD(finish_forward)(output.result, tile, output.bias, output.epilogue);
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
        const Tensor values{reinterpret_cast<std::byte*>(floats.data()), DType::f32, 1, cols.size(), cols.size()};
        convert(values, x.row_range(row, 1).col_range(cols.begin, cols.size()));
        finish(output, {values, {row, row + 1}, cols});
      });
    }
  });
}

}  // namespace weft::cpu
#endif
