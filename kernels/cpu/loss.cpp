#include <cmath>

#include "kernels/cpu/cpu_device.hpp"
#include "kernels/cpu/shared_sum.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/loss.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace weft::cpu::HWY_NAMESPACE {
namespace {

// Long rows are summed in fp32 only this far, and then in doubles.
constexpr int64_t kChunk = 128 * kLanes;

struct Moments {
  double exponentials = 0;  // the sum of exp(logit - maximum)
  double logits = 0;        // the sum of logit - maximum
};

float row_maximum(Row<std::byte> logits, int64_t size) {
  Floats maximum = splat(-kInfinity);
  for_each_vector(size,
                  [&](Span at) WEFT_INLINE { maximum = hn::Max(maximum, padded(load(logits, at), at, -kInfinity)); });
  return max_of(maximum);
}

void cap_row(Row<std::byte> to, Row<std::byte> logits, int64_t size, SoftCap cap) {
  for_each_vector(size, [=](Span at) WEFT_INLINE { store(cap(load(logits, at)), to, at); });
}

void cap_rows(Tensor x, float cap, Range rows) {
  for (int64_t n = rows.begin; n < rows.end; ++n) cap_row(row_of(x, n), row_of(x, n), x.cols, SoftCap(cap));
}

Moments exponentiate(float* exponentials, Row<std::byte> logits, int64_t size, float maximum) {
  Moments moments;
  for (int64_t first = 0; first < size; first += kChunk) {
    Floats exponential_sum = splat(0);
    Floats logit_sum = splat(0);
    for_each_vector(std::min(kChunk, size - first), [&](Span at) WEFT_INLINE {
      at.first += first;
      const Floats x = load(logits, at) - splat(maximum);
      const Floats exponential = padded(exp2(x * splat(kLog2E)), at, 0);
      store(exponential, exponentials + at.first);
      exponential_sum = exponential_sum + exponential;
      logit_sum = logit_sum + padded(x, at, 0);
    });
    moments.exponentials += sum_of(exponential_sum);
    moments.logits += sum_of(logit_sum);
  }
  return moments;
}

void loss_rows(Tensor sums, Tensor logits, const CrossEntropy& loss, Worker worker) {
  const int64_t size = logits.cols;
  const double target_weight = 1.0 - loss.label_smoothing;
  const double other_weight = size > 1 ? loss.label_smoothing / static_cast<double>(size - 1) : 0;
  float* exponentials = worker.scratch;
  float* capped = exponentials + round_up(size, kLineGrain);
  const SoftCap cap(loss.soft_cap);
  ExactSum smoothed_sum;
  ExactSum plain_sum;
  ExactSum z_sum;
  const Range rows = worker.share(logits.rows);
  for (int64_t n = rows.begin; n < rows.end; ++n) {
    const Row result = row_of(logits, n);
    const Row row = cap ? row_of(capped) : result;
    if (cap) cap_row(row, result, size, cap);
    const Span target{loss.targets.as<int32_t>()[n], 1};
    const float maximum = row_maximum(row, size);
    const Moments moments = exponentiate(exponentials, row, size, maximum);
    const double log_total = std::log(moments.exponentials);
    const double log_z = log_total + maximum;
    const double plain = log_z - hn::GetLane(load(row, target));
    const double others = static_cast<double>(size) * log_total - moments.logits - plain;
    plain_sum.add(static_cast<float>(plain));
    smoothed_sum.add(static_cast<float>(target_weight * plain + (other_weight > 0 ? other_weight * others : 0)));
    z_sum.add(static_cast<float>(loss.z_loss * log_z * log_z));
    if (!loss.want_gradient) continue;

    // The gradient of log(Z) is the softmax, so the z-loss only scales that term.
    const double scale = loss.gradient_scale * (1 + 2 * loss.z_loss * log_z) / moments.exponentials;
    const Floats scales = splat(static_cast<float>(scale));
    const Floats offsets = splat(static_cast<float>(-loss.gradient_scale * other_weight));
    const auto write = [=](Floats gradient, Span at)
                           WEFT_INLINE { store(cap ? gradient * cap.slope(load(row, at)) : gradient, result, at); };
    for_each_vector(
        size, [=](Span at) WEFT_INLINE { write(hn::MulAdd(load(exponentials + at.first), scales, offsets), at); });
    write(splat(static_cast<float>(exponentials[target.first] * scale - loss.gradient_scale * target_weight)), target);
  }
  merge_atomically(sums.as<int64_t>(), smoothed_sum);
  merge_atomically(sums.as<int64_t>() + ExactSum::kLimbs, plain_sum);
  if (loss.z_loss != 0) merge_atomically(sums.row_range(2, 1).as<int64_t>(), z_sum);
}

}  // namespace
}  // namespace weft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace weft::cpu {

// A row of exponentials, and one of capped logits.
int64_t CpuDevice::loss_scratch(int64_t vocab_size) {
  return 2 * round_up(vocab_size, kLineGrain);
}

void CpuDevice::cross_entropy(Tensor sums, Tensor logits, const CrossEntropy& loss) {
  team_.reserve(loss_scratch(logits.cols));
  team_.run(4 * logits.size(), [&](Worker worker) { WEFT_SIMD(loss_rows)(sums, logits, loss, worker); });
}

void CpuDevice::soft_cap(Tensor x, float cap) {
  team_.run(2 * x.size(), [&](Worker worker) { WEFT_SIMD(cap_rows)(x, cap, worker.share(x.rows)); });
}

}  // namespace weft::cpu
#endif
