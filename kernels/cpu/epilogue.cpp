#include "kernels/cpu/blocks.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/epilogue.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace weft::cpu::HWY_NAMESPACE {
namespace {

// Both run one short loop for each step, on a row that stays in the first cache.

// The last steps of either direction: result = residual + dropout(values).
HWY_INLINE void write_row(Row<std::byte> result, Row<std::byte> values, const Tile& tile, int64_t row,
                          const DropoutMask& mask, ConstTensor residuals) {
  const Row residual = row_of(residuals, row, tile.cols.begin);
  if (!mask && !residual && result.data == values.data) return;
  const uint32_t seed = mask.seed(row);
  const int64_t first_col = tile.cols.begin;
  for_each_vector(tile.cols.size(), [=](Span at) WEFT_INLINE {
    Floats x = load(values, at);
    if (mask) x = x * mask.along_row(seed, first_col + at.first);
    if (residual) x = x + load(residual, at);
    store(x, result, at);
  });
}

void finish_forward(Tensor y, const Tile& tile, ConstTensor biases, const Epilogue& epilogue) {
  const DropoutMask mask(epilogue.dropout);
  const Activation activation = epilogue.activation;
  const Row bias = row_of(biases, 0, tile.cols.begin);
  for (int64_t row = tile.rows.begin; row < tile.rows.end; ++row) {
    const Row values = row_of(tile.values.as<float>() + (row - tile.rows.begin) * tile.values.stride);
    const Row pre_activation = row_of(epilogue.pre_activation, row, tile.cols.begin);
    if (bias) {
      for_each_vector(tile.cols.size(),
                      [=](Span at) WEFT_INLINE { store(load(values, at) + load(bias, at), values, at); });
    }
    if (activation != Activation::none) {
      for_each_vector(tile.cols.size(), [=](Span at) WEFT_INLINE {
        const Floats x = load(values, at);
        if (pre_activation) store(x, pre_activation, at);
        store(activate(activation, x), values, at);
      });
    }
    write_row(row_of(y, row, tile.cols.begin), values, tile, row, mask, epilogue.residual);
  }
}

void finish_backward(Tensor dx, const Tile& tile, const Epilogue& epilogue) {
  const DropoutMask mask(epilogue.dropout);
  const Activation activation = epilogue.activation;
  for (int64_t row = tile.rows.begin; row < tile.rows.end; ++row) {
    const Row values = row_of(tile.values.as<float>() + (row - tile.rows.begin) * tile.values.stride);
    if (activation != Activation::none) {
      const Row pre_activation = row_of(epilogue.pre_activation, row, tile.cols.begin);
      for_each_vector(tile.cols.size(), [=](Span at) WEFT_INLINE {
        store(load(values, at) * activation_slope(activation, load(pre_activation, at)), values, at);
      });
    }
    write_row(row_of(dx, row, tile.cols.begin), values, tile, row, mask, epilogue.residual);
  }
}

}  // namespace
}  // namespace weft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace weft::cpu {

HWY_EXPORT(finish_forward);
HWY_EXPORT(finish_backward);

void finish_forward(Tensor y, const Tile& tile, ConstTensor bias, const Epilogue& epilogue) {
  HWY_DYNAMIC_DISPATCH(finish_forward)(y, tile, bias, epilogue);
}

void finish_backward(Tensor dx, const Tile& tile, const Epilogue& epilogue) {
  HWY_DYNAMIC_DISPATCH(finish_backward)(dx, tile, epilogue);
}

}  // namespace weft::cpu
#endif
