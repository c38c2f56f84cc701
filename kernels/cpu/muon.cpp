#include <mutex>

#include "kernels/cpu/cpu_device.hpp"
#include "kernels/exact_sum.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/muon.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/checksum-inl.hpp"
#include "kernels/cpu/rounding-inl.hpp"

// Replicas on unlike processors must agree to the bit, so nothing here is fused or approximated.
HWY_BEFORE_NAMESPACE();
namespace weft::cpu::HWY_NAMESPACE {
namespace {

void direction_range(Tensor direction, Tensor momentum, ConstTensor gradient, MuonStep step, Range range) {
  const RoundingKey key = step.rounding.from(range.begin);
  const Row<std::byte> directions{direction.flat(range).data, DType::bf16};
  GuardedRow moments(row_of(momentum, 0, range.begin), step.checksums.of(StateChecksums::first_moment));
  const Row gradients = row_of(gradient, 0, range.begin);
  for_each_vector(range.size(), [&](Span at) WEFT_INLINE {
    const Floats g = load(gradients, at) * splat(step.gradient_scale);
    Floats m = load(moments.row, at);
    m = m + splat(step.rate) * (g - m);
    store(m + splat(step.rate) * (g - m), directions, at);
    if (momentum.dtype == DType::bf16) m = rounded(m, hn::ShiftRight<16>(draws(key, at)));
    moments.replace(m, at, checksum_keys(step.checksums.first + range.begin, at));
  });
  moments.report();
}

void update_range(Tensor weights, Tensor working_weights, ConstTensor direction, MuonStep step, Range range) {
  const RoundingKey key = step.rounding.from(range.begin);
  GuardedRow master(row_of(weights, 0, range.begin), step.checksums.of(StateChecksums::weights));
  GuardedRow working(row_of(working_weights, 0, range.begin), step.checksums.of(StateChecksums::working_weights));
  const Row<const std::byte> directions{direction.flat(range).data, DType::bf16};
  for_each_vector(range.size(), [&](Span at) WEFT_INLINE {
    Floats w = load(master.row, at) * splat(step.decay) - splat(step.step_size) * load(directions, at);
    if (weights.dtype == DType::bf16) w = rounded(w, draws(key, at));
    const Words keys = checksum_keys(step.checksums.first + range.begin, at);
    master.replace(w, at, keys);
    if (working.row) working.replace(w, at, keys);
  });
  master.report();
  working.report();
}

// A run of at most kRun elements is summed in 16 lanes, however many a vector has.
constexpr int64_t kRun = 8 * kSumBlock;

ExactSum sum_squares_in_runs(ConstTensor x) {
  constexpr int64_t kWidest = 16;
  const Row<const std::byte> values{x.data, DType::bf16};
  ExactSum total;
  for (int64_t first = 0; first < x.size(); first += kRun) {
    float sums[kWidest];
    for (int64_t lane = 0; lane < kWidest; lane += kLanes) {
      Floats sum = splat(0);
      for (int64_t i = first + lane; i < std::min(first + kRun, x.size()); i += kWidest) {
        const Floats value = load(values, {i, kLanes});
        sum = sum + value * value;
      }
      store(sum, sums + lane);
    }
    float run = 0;
    for (const float sum : sums) run += sum;
    total.add(run);
  }
  return total;
}

void divide_range(Tensor y, ConstTensor x, float divisor) {
  const Row<std::byte> to{y.data, DType::bf16};
  const Row<const std::byte> from{x.data, DType::bf16};
  for_each_vector(y.size(), [=](Span at) WEFT_INLINE { store(load(from, at) / splat(divisor), to, at); });
}

}  // namespace
}  // namespace weft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace weft::cpu {

void CpuDevice::muon_direction(Tensor direction, Tensor momentum, ConstTensor gradient, const MuonStep& step) {
  team_.run(2 * gradient.size(), [&](Worker worker) {
    WEFT_SIMD(direction_range)(direction, momentum, gradient, step, worker.share(gradient.size(), kLineGrain));
  });
}

void CpuDevice::muon_update(Tensor weights, Tensor working_weights, ConstTensor direction, const MuonStep& step) {
  team_.run(2 * weights.size(), [&](Worker worker) {
    WEFT_SIMD(update_range)(weights, working_weights, direction, step, worker.share(weights.size(), kLineGrain));
  });
}

void CpuDevice::normalize(Tensor y, ConstTensor x, float least, Tensor /*sum*/) {
  ExactSum squares;
  std::mutex mutex;
  team_.run(x.size(), [&](Worker worker) {
    const ExactSum part = WEFT_SIMD(sum_squares_in_runs)(x.flat(worker.share(x.size(), HWY_NAMESPACE::kRun)));
    const std::lock_guard lock(mutex);
    squares.merge(part);
  });
  const float divisor = bf16_to_float(float_to_bf16(std::max(static_cast<float>(std::sqrt(squares.value())), least)));
  team_.run(x.size(), [&](Worker worker) {
    const Range mine = worker.share(x.size(), kLineGrain);
    WEFT_SIMD(divide_range)(y.flat(mine), x.flat(mine), divisor);
  });
}

}  // namespace weft::cpu
#endif
