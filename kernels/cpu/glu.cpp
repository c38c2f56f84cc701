#include "kernels/cpu/cpu_device.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/glu.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace weft::cpu::HWY_NAMESPACE {
namespace {

void glu_rows(Tensor y, ConstTensor x, Activation activation, Range rows) {
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const Row gates = row_of(x, row);
    const Row ups = row_of(x, row, y.cols);
    const Row result = row_of(y, row);
    for_each_vector(y.cols, [=](Span at) WEFT_INLINE {
      const Floats gate = load(gates, at);
      store(gate * gate_of(activation, gate).value * load(ups, at), result, at);
    });
  }
}

void glu_backward_rows(Tensor dx, ConstTensor dy, ConstTensor x, Activation activation, Range rows) {
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const Row gates = row_of(x, row);
    const Row ups = row_of(x, row, dy.cols);
    const Row upstream = row_of(dy, row);
    const Row at_gates = row_of(dx, row);
    const Row at_ups = row_of(dx, row, dy.cols);
    for_each_vector(dy.cols, [=](Span at) WEFT_INLINE {
      const Floats gate = load(gates, at);
      const Floats up = load(ups, at);
      const Floats incoming = load(upstream, at);
      const Gate opening = gate_of(activation, gate);
      store(incoming * up * hn::MulAdd(gate, opening.slope, opening.value), at_gates, at);
      store(incoming * gate * opening.value, at_ups, at);
    });
  }
}

void weighted_rows(Tensor x, Tensor dy, Tensor d_weights, ConstTensor weights, Activation activation, Range rows) {
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const Row gates = row_of(x, row);
    const Row ups = row_of(x, row, dy.cols);
    const Row upstream = row_of(dy, row);
    const Floats weight = splat(weights.as<float>()[row]);
    Floats dot = splat(0);
    for_each_vector(dy.cols, [&](Span at) WEFT_INLINE {
      const Floats gate = load(gates, at);
      const Floats up = load(ups, at);
      const Floats unweighted = load(upstream, at);
      const Floats incoming = unweighted * weight;
      const Gate opening = gate_of(activation, gate);
      const Floats activated = gate * opening.value;
      dot = hn::MulAdd(unweighted, activated * up, dot);
      store(incoming * up * hn::MulAdd(gate, opening.slope, opening.value), gates, at);
      store(incoming * activated, ups, at);
      store(activated * up * weight, upstream, at);
    });
    d_weights.as<float>()[row] = sum_of(dot);
  }
}

}  // namespace
}  // namespace weft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace weft::cpu {

void CpuDevice::glu(Tensor y, ConstTensor x, Activation activation) {
  team_.run(2 * x.size(), [&](Worker worker) { WEFT_SIMD(glu_rows)(y, x, activation, worker.share(x.rows)); });
}

void CpuDevice::glu_backward(Tensor dx, ConstTensor dy, ConstTensor x, Activation activation) {
  team_.run(2 * x.size(),
            [&](Worker worker) { WEFT_SIMD(glu_backward_rows)(dx, dy, x, activation, worker.share(x.rows)); });
}

void CpuDevice::weighted_glu_backward(Tensor x, Tensor dy, Tensor d_weights, ConstTensor weights,
                                      Activation activation) {
  team_.run(2 * x.size(), [&](Worker worker) {
    WEFT_SIMD(weighted_rows)(x, dy, d_weights, weights, activation, worker.share(x.rows));
  });
}

}  // namespace weft::cpu
#endif
