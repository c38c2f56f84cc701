#include <cmath>

#include "kernels/cpu/blocks.hpp"
#include "kernels/cpu/cpu_device.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/head_norm.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/panel-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace weft::cpu::HWY_NAMESPACE {
namespace {

HWY_INLINE void widen_gain(float* to, const NormWeights& weights) {
  for_each_vector(weights.gain.cols, [&](Span at) WEFT_INLINE {
    store(load(row_of(weights.gain, 0), at) + splat(weights.gain_offset()), to + at.first);
  });
}

HWY_INLINE float inverse_rms(Floats squares, int64_t size, float epsilon) {
  return 1 / std::sqrt(sum_of(squares) / static_cast<float>(size) + epsilon);
}

// The view with a type that the compiler knows.
template <class Byte>
HWY_INLINE TensorView<Byte> typed_like(TensorView<Byte> tensor, ConstTensor typed) {
  tensor.dtype = typed.dtype;
  return tensor;
}

void head_norm_rows(Tensor y, ConstTensor input, const NormWeights& weights, Worker worker) {
  const int64_t size = weights.gain.cols;
  const float epsilon = weights.epsilon;
  float* gain = worker.scratch;
  widen_gain(gain, weights);
  const Range rows = worker.share(input.rows);
  with_constant_type(input, [=](ConstTensor x) WEFT_INLINE {
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      for (int64_t head = 0; head < x.cols; head += size) {
        const Row from = row_of(x, row, head);
        const Row to = row_of(typed_like(y, x), row, head);
        Floats squares = splat(0);
        for_each_vector(size, [&](Span at) WEFT_INLINE {
          const Floats value = load(from, at);
          squares = hn::MulAdd(value, value, squares);
        });
        const Floats scale = splat(inverse_rms(squares, size, epsilon));
        for_each_vector(size,
                        [=](Span at) WEFT_INLINE { store(load(from, at) * scale * load(gain + at.first), to, at); });
      }
    }
  });
}

// Leaves this worker's sums for the gain at the start of its scratch memory. Each row's heads are summed first, so that
// the rounding error grows no faster than in the other norms.
void head_norm_backward_rows(Tensor dx, ConstTensor dy, ConstTensor input, const NormWeights& weights, Worker worker) {
  const int64_t size = weights.gain.cols;
  const int64_t stride = round_up(size, kLineGrain);
  const float epsilon = weights.epsilon;
  float* sums = worker.scratch;
  float* row_sums = sums + stride;
  float* gain = row_sums + stride;
  std::fill_n(sums, 2 * stride, 0.0F);
  widen_gain(gain, weights);
  const Range rows = worker.share(input.rows);
  with_constant_type(input, [=](ConstTensor x) WEFT_INLINE {
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      for (int64_t head = 0; head < x.cols; head += size) {
        const Row from = row_of(x, row, head);
        const Row upstream = row_of(typed_like(dy, x), row, head);
        const Row to = row_of(typed_like(dx, x), row, head);
        Floats squares = splat(0);
        Floats products = splat(0);
        for_each_vector(size, [&](Span at) WEFT_INLINE {
          const Floats value = load(from, at);
          squares = hn::MulAdd(value, value, squares);
          products = hn::MulAdd(load(upstream, at) * load(gain + at.first), value, products);
        });
        const Floats scale = splat(inverse_rms(squares, size, epsilon));
        const Floats projection = scale * splat(sum_of(products) / static_cast<float>(size));
        for_each_vector(size, [=](Span at) WEFT_INLINE {
          const Floats unit = load(from, at) * scale;
          const Floats incoming = load(upstream, at);
          store(hn::MulAdd(incoming, unit, load(row_sums + at.first)), row_sums + at.first);
          store(scale * hn::NegMulAdd(unit, projection, incoming * load(gain + at.first)), to, at);
        });
      }
      for (int64_t i = 0; i < size; i += kLanes) {
        store(load(sums + i) + load(row_sums + i), sums + i);
        store(splat(0), row_sums + i);
      }
    }
  });
}

}  // namespace
}  // namespace weft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace weft::cpu {

void CpuDevice::head_norm(Tensor y, ConstTensor x, NormWeights weights) {
  team_.reserve(norm_scratch(weights.gain.cols));
  team_.run(2 * x.size(), [&](Worker worker) { WEFT_SIMD(head_norm_rows)(y, x, weights, worker); });
}

void CpuDevice::head_norm_backward(Tensor dx, NormGradients gradients, ConstTensor dy, ConstTensor x,
                                   NormWeights weights) {
  const int64_t size = weights.gain.cols;
  team_.reserve(norm_scratch(size));
  const int workers =
      team_.run(4 * x.size(), [&](Worker worker) { WEFT_SIMD(head_norm_backward_rows)(dx, dy, x, weights, worker); });
  if (gradients.gain.empty()) return;
  if (gradients.accumulation.overwrite) std::fill_n(gradients.gain.as<float>(), size, 0.0F);
  for (int index = 0; index < workers; ++index) {
    add_column_sums(gradients.gain,
                    {reinterpret_cast<const std::byte*>(team_.scratch(index)), DType::f32, 1, size, size});
  }
}

}  // namespace weft::cpu
#endif
