#include "kernels/cuda/checksum.cuh"
#include "kernels/cuda/cuda_device.hpp"
#include "kernels/exact_sum.hpp"

// The _rn forms are never fused into multiply-adds, so every element gets the bits that the CPU gives it.
namespace weft::cuda {
namespace {

using Bf16 = __nv_bfloat16;
constexpr int N = kPackSize<Bf16>;

__device__ __forceinline__ float towards(float from, float to, float rate) {
  return __fadd_rn(from, __fmul_rn(rate, __fsub_rn(to, from)));
}

template <class State, class Gradient>
__global__ void look_ahead(Bf16* direction, GuardedArray<State> momentum, const Gradient* gradient, int64_t size,
                           MuonStep step) {
  for_each_strided_pack<N>(size, [&](int64_t first, int count) {
    Floats<N> ahead = load<N>(gradient + first, count);
    Floats<N> m = momentum.template load<N>(first, count);
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const float g = __fmul_rn(ahead[i], step.gradient_scale);
      m[i] = towards(m[i], g, step.rate);
      ahead[i] = towards(m[i], g, step.rate);
      if constexpr (!std::is_same_v<State, float>) m[i] = rounded(m[i], step.rounding.draw(first + i) >> 16);
    }
    momentum.store(first, count, m);
    store(direction + first, count, ahead);
  });
  momentum.report();
}

template <class State, class Working>
__global__ void descend(GuardedArray<State> weights, GuardedArray<Working> working, const Bf16* direction, int64_t size,
                        MuonStep step) {
  for_each_strided_pack<N>(size, [&](int64_t first, int count) {
    const Floats<N> change = load<N>(direction + first, count);
    Floats<N> w = weights.template load<N>(first, count);
    if (working.data != nullptr) working.template load<N>(first, count);  // for its checksum
#pragma unroll
    for (int i = 0; i < N; ++i) {
      w[i] = __fsub_rn(__fmul_rn(w[i], step.decay), __fmul_rn(step.step_size, change[i]));
      if constexpr (!std::is_same_v<State, float>) w[i] = rounded(w[i], step.rounding.draw(first + i));
    }
    weights.store(first, count, w);
    if (working.data != nullptr) working.store(first, count, w);
  });
  weights.report();
  working.report();
}

// Replaces the first word of an ExactSum of squares by the divisor. No limb is negative, so none needs a carry.
__global__ void take_root(int64_t* limbs, float least) {
  double sum = 0;
  for (int i = ExactSum::kNotFinite - 1; i >= 0; --i) sum = sum * 0x1p32 + static_cast<double>(limbs[i]);
  const float norm = fmaxf(__fsqrt_rn(static_cast<float>(sum * 0x1p-149)), least);
  const uint32_t bits = limbs[ExactSum::kNotFinite] != 0 ? 0x7FFF0000U : narrow_pair<Bf16>(0, norm);
  limbs[0] = bits;
}

__global__ void divide(Bf16* y, const Bf16* x, const int64_t* divisor_bits, int64_t size) {
  for_each_pack<N>(1, size, [&](int64_t, int64_t first, int count) {
    const auto divisor = same_bits<float>(static_cast<uint32_t>(*divisor_bits));
    Floats<N> values = load<N>(x + first, count);
#pragma unroll
    for (int i = 0; i < N; ++i) values[i] = __fdiv_rn(values[i], divisor);
    store(y + first, count, values);
  });
}

}  // namespace

void CudaDevice::muon_direction(Tensor direction, Tensor momentum, ConstTensor gradient, const MuonStep& step) {
  if (gradient.empty()) return;
  with_state_type(momentum.dtype, [&]<class State>(State) {
    with_state_type(gradient.dtype, [&]<class Gradient>(Gradient) {
      launch(look_ahead<State, Gradient>, checksum_grid(gradient.size(), N, properties().multiProcessorCount),
             {stream(), {gradient, momentum}, {direction, momentum}}, direction.as<Bf16>(),
             GuardedArray<State>(momentum, step.checksums, StateChecksums::first_moment), gradient.as<Gradient>(),
             gradient.size(), step);
    });
  });
}

void CudaDevice::muon_update(Tensor weights, Tensor working_weights, ConstTensor direction, const MuonStep& step) {
  if (weights.empty()) return;
  const Tensor working = working_weights.empty() ? Tensor{} : working_weights;
  with_state_type(weights.dtype, [&]<class State>(State) {
    with_float_type(working.dtype, [&]<class Working>(Working) {
      launch(descend<State, Working>, checksum_grid(weights.size(), N, properties().multiProcessorCount),
             {stream(), {weights, working, direction}, {weights, working}},
             GuardedArray<State>(weights, step.checksums, StateChecksums::weights),
             GuardedArray<Working>(working, step.checksums, StateChecksums::working_weights), direction.as<Bf16>(),
             weights.size(), step);
    });
  });
}

void CudaDevice::normalize(Tensor y, ConstTensor x, float least, Tensor sum) {
  zero(sum);
  sum_of_squares(sum, x);
  launch(take_root, {extent(1), extent(1)}, {stream(), {sum}, {sum}}, sum.as<int64_t>(), least);
  launch(divide, pack_grid(1, x.size(), N), {stream(), {x, sum}, {y}}, y.as<Bf16>(), x.as<Bf16>(),
         ConstTensor(sum).as<int64_t>(), x.size());
}

}  // namespace weft::cuda
