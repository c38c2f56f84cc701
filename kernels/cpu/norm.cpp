#include <cmath>

#include "kernels/cpu/blocks.hpp"
#include "kernels/cpu/cpu_device.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/norm.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace weft::cpu::HWY_NAMESPACE {
namespace {

// Summed in chunks, so that the error does not grow with the width.
HWY_INLINE float squared_deviations(Row<const std::byte> row, int64_t size, float mean) {
  constexpr int64_t kChunk = 128 * kLanes;
  double total = 0;
  for (int64_t first = 0; first < size; first += kChunk) {
    Floats squares = splat(0);
    for_each_vector(std::min(kChunk, size - first), [&](Span at) WEFT_INLINE {
      at.first += first;
      const Floats deviation = padded(load(row, at) - splat(mean), at, 0);
      squares = squares + deviation * deviation;
    });
    total += sum_of(squares);
  }
  return static_cast<float>(total);
}

// Layer norm is centred, and RMS norm is not.
void norm_rows(Tensor y, Tensor stats, ConstTensor x, const NormWeights& weights, bool centred, Range rows) {
  const auto width = static_cast<float>(x.cols);
  const Row gain = row_of(weights.gain, 0);
  const Floats offset = splat(weights.gain_offset());
  const Row bias = row_of(weights.bias, 0);
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const Row from = row_of(x, row);
    const Row to = row_of(y, row);
    Floats sum = splat(0);
    if (centred) for_each_vector(x.cols, [&](Span at) WEFT_INLINE { sum = sum + load(from, at); });
    const float mean = sum_of(sum) / width;
    const float scale = 1 / std::sqrt(squared_deviations(from, x.cols, mean) / width + weights.epsilon);
    for_each_vector(x.cols, [=](Span at) WEFT_INLINE {
      const Floats unit = (load(from, at) - splat(mean)) * splat(scale);
      store(hn::MulAdd(unit, load(gain, at) + offset, centred ? load(bias, at) : splat(0)), to, at);
    });
    stats.as<float>()[row * stats.stride] = mean;
    stats.as<float>()[row * stats.stride + 1] = scale;
  }
}

// Leaves this worker's sums for the gain, the bias and the branch's bias in the first three of five rows of scratch
// memory.
void norm_backward_rows(Tensor dx, ConstTensor dy, ConstTensor x, ConstTensor stats, const NormWeights& weights,
                        ConstTensor residuals, bool centred, const NormGradients& wanted, Worker worker) {
  const auto width = static_cast<float>(x.cols);
  const bool sums_weights = !wanted.gain.empty() || !wanted.bias.empty();
  const bool sums_branch = !wanted.branch_bias.empty();
  const int64_t stride = round_up(x.cols, kLineGrain);
  float* gain_sums = worker.scratch;
  float* bias_sums = gain_sums + stride;
  float* branch_sums = bias_sums + stride;
  float* normalised = branch_sums + stride;
  float* gradients = normalised + stride;  // at the normalised row
  std::fill_n(gain_sums, 3 * stride, 0.0F);
  const Row gain = row_of(weights.gain, 0);
  const Floats offset = splat(weights.gain_offset());
  const Range rows = worker.share(x.rows);
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const Floats mean = splat(stats.as<float>()[row * stats.stride]);
    const Floats scale = splat(stats.as<float>()[row * stats.stride + 1]);
    const Row input = row_of(x, row);
    const Row upstream = row_of(dy, row);
    Floats sum = splat(0);
    Floats projection = splat(0);
    for_each_vector(x.cols, [&](Span at) WEFT_INLINE {
      const Floats unit = (load(input, at) - mean) * scale;
      const Floats incoming = load(upstream, at);
      const Floats gradient = incoming * (load(gain, at) + offset);
      sum = sum + gradient;
      projection = hn::MulAdd(gradient, unit, projection);
      if (sums_weights) {
        store(hn::MulAdd(incoming, unit, load(gain_sums + at.first)), gain_sums + at.first);
        store(incoming + load(bias_sums + at.first), bias_sums + at.first);
      }
      store(unit, normalised + at.first);
      store(gradient, gradients + at.first);
    });
    const Floats mean_gradient = splat(centred ? sum_of(sum) / width : 0);
    const Floats mean_projection = splat(sum_of(projection) / width);
    const Row residual = row_of(residuals, row);
    const Row result = row_of(dx, row);
    for_each_vector(x.cols, [=](Span at) WEFT_INLINE {
      const Floats gradient = scale * hn::NegMulAdd(load(normalised + at.first), mean_projection,
                                                    load(gradients + at.first) - mean_gradient);
      const Floats branch = residual ? load(residual, at) : gradient;
      if (sums_branch) store(branch + load(branch_sums + at.first), branch_sums + at.first);
      store(residual ? gradient + branch : gradient, result, at);
    });
  }
}

// Leaves this worker's sums in its scratch memory. They are added in the order of a norm's.
void dropout_backward_rows(Tensor dx, ConstTensor dy, const Dropout& dropout, Worker worker) {
  float* sums = worker.scratch;
  std::fill_n(sums, round_up(dy.cols, kLineGrain), 0.0F);
  const DropoutMask mask(dropout);
  const Range rows = worker.share(dy.rows);
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const Row from = row_of(dy, row);
    const Row to = row_of(dx, row);
    const uint32_t seed = mask.seed(row);
    for_each_vector(dy.cols, [=](Span at) WEFT_INLINE {
      const Floats gradient = mask ? load(from, at) * mask.along_row(seed, at.first) : load(from, at);
      store(gradient + load(sums + at.first), sums + at.first);
      if (to) store(gradient, to, at);
    });
  }
}

}  // namespace
}  // namespace weft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace weft::cpu {

namespace {

void normalise(Team& team, bool centred, Tensor y, Tensor stats, ConstTensor x, const NormWeights& weights) {
  team.run(2 * x.size(),
           [&](Worker worker) { WEFT_SIMD(norm_rows)(y, stats, x, weights, centred, worker.share(x.rows)); });
}

// Runs body(worker), which leaves a row of sums in its scratch memory for each of the `results`, and adds those up.
template <class Body>
void sum_down_columns(Team& team, ConstTensor x, std::initializer_list<Tensor> results, Accumulation accumulation,
                      const Body& body) {
  const int workers = team.run(4 * x.size(), body);
  int64_t offset = 0;
  for (const Tensor result : results) {
    if (accumulation.overwrite) std::fill_n(result.as<float>(), result.size(), 0.0F);
    for (int index = 0; index < workers && !result.empty(); ++index) {
      add_column_sums(
          result, {reinterpret_cast<const std::byte*>(team.scratch(index) + offset), DType::f32, 1, x.cols, x.cols});
    }
    offset += round_up(x.cols, kLineGrain);
  }
}

void normalise_backward(Team& team, bool centred, Tensor dx, const NormGradients& gradients, ConstTensor dy,
                        ConstTensor x, ConstTensor stats, const NormWeights& weights, ConstTensor residual) {
  sum_down_columns(team, x, {gradients.gain, centred ? gradients.bias : Tensor{}, gradients.branch_bias},
                   gradients.accumulation, [&](Worker worker) {
                     WEFT_SIMD(norm_backward_rows)(dx, dy, x, stats, weights, residual, centred, gradients, worker);
                   });
}

}  // namespace

int64_t CpuDevice::norm_scratch(int64_t width) {
  return 5 * round_up(width, kLineGrain);
}

void CpuDevice::layer_norm(Tensor y, Tensor stats, ConstTensor x, NormWeights weights) {
  normalise(team_, /*centred=*/true, y, stats, x, weights);
}

void CpuDevice::rms_norm(Tensor y, Tensor stats, ConstTensor x, NormWeights weights) {
  normalise(team_, /*centred=*/false, y, stats, x, weights);
}

void CpuDevice::layer_norm_backward(Tensor dx, NormGradients gradients, ConstTensor dy, ConstTensor x,
                                    ConstTensor stats, NormWeights weights, ConstTensor residual) {
  team_.reserve(norm_scratch(x.cols));
  normalise_backward(team_, /*centred=*/true, dx, gradients, dy, x, stats, weights, residual);
}

void CpuDevice::rms_norm_backward(Tensor dx, NormGradients gradients, ConstTensor dy, ConstTensor x, ConstTensor stats,
                                  NormWeights weights, ConstTensor residual) {
  team_.reserve(norm_scratch(x.cols));
  normalise_backward(team_, /*centred=*/false, dx, gradients, dy, x, stats, weights, residual);
}

void CpuDevice::dropout_backward(Tensor dx, BiasGradient gradient, ConstTensor dy, const Dropout& dropout) {
  team_.reserve(norm_scratch(dy.cols));
  sum_down_columns(team_, dy, {gradient.bias}, gradient.accumulation,
                   [&](Worker worker) { WEFT_SIMD(dropout_backward_rows)(dx, dy, dropout, worker); });
}

// There is no launch to save, so nothing is ever deferred.
void CpuDevice::finish_sums() {}

}  // namespace weft::cpu
#endif
