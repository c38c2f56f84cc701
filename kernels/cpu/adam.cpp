#include "kernels/cpu/cpu_device.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/adam.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/checksum-inl.hpp"
#include "kernels/cpu/rounding-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace weft::cpu::HWY_NAMESPACE {
namespace {

// Replicas on unlike processors must agree to the bit, so nothing here is fused or approximated.
template <DType kState>
HWY_INLINE void adam_in(const AdamState& state, ConstTensor gradient, const AdamStep& settings, Range range) {
  const AdamStep step = settings;
  const RoundingKey key = step.rounding.from(range.begin);
  const int64_t position = step.checksums.first + range.begin;
  GuardedRow weights({state.weights.flat(range).data, kState}, step.checksums.of(StateChecksums::weights));
  GuardedRow first({state.first_moment.flat(range).data, kState}, step.checksums.of(StateChecksums::first_moment));
  GuardedRow second({state.second_moment.flat(range).data, kState}, step.checksums.of(StateChecksums::second_moment));
  GuardedRow working(row_of(state.working_weights, 0, range.begin), step.checksums.of(StateChecksums::working_weights));
  const Row gradients = row_of(gradient, 0, range.begin);
  for_each_vector(range.size(), [&](Span at) WEFT_INLINE {
    const Floats g = load(gradients, at) * splat(step.gradient_scale);
    Floats m = splat(step.beta1) * load(first.row, at) + splat(step.one_minus_beta1) * g;
    Floats v = splat(step.beta2) * load(second.row, at) + splat(step.one_minus_beta2) * g * g;
    Floats w =
        load(weights.row, at) * splat(step.decay) - splat(step.step_size) * m / (hn::Sqrt(v) + splat(step.epsilon));
    if constexpr (kState == DType::bf16) {
      const Words draw = draws(key, at);
      w = rounded(w, draw);
      m = rounded(m, hn::ShiftRight<16>(draw));
      v = rounded(v, mixed(draw));
    }
    const Words keys = checksum_keys(position, at);
    first.replace(m, at, keys);
    second.replace(v, at, keys);
    weights.replace(w, at, keys);
    if (working.row) working.replace(w, at, keys);
  });
  weights.report();
  first.report();
  second.report();
  working.report();
}

void adam_range(const AdamState& state, ConstTensor gradient, const AdamStep& step, Range range) {
  if (state.weights.dtype == DType::bf16) return adam_in<DType::bf16>(state, gradient, step, range);
  adam_in<DType::f32>(state, gradient, step, range);
}

}  // namespace
}  // namespace weft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace weft::cpu {

void CpuDevice::adam(const AdamState& state, ConstTensor gradient, const AdamStep& step) {
  team_.run(4 * gradient.size(), [&](Worker worker) {
    WEFT_SIMD(adam_range)(state, gradient, step, worker.share(gradient.size(), kLineGrain));
  });
}

}  // namespace weft::cpu
#endif
