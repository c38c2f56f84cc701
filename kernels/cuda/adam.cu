#include "kernels/cuda/checksum.cuh"
#include "kernels/cuda/cuda_device.hpp"

namespace weft::cuda {
namespace {

template <class State, class Working, class Gradient>
struct AdamArrays {
  GuardedArray<State> weights;
  GuardedArray<State> first_moment;
  GuardedArray<State> second_moment;
  GuardedArray<Working> working_weights;
  const Gradient* gradient;
  int64_t size;
};

// The _rn forms are never fused into multiply-adds, so every element gets the bits that the CPU gives it.
template <class State, class Working, class Gradient>
__global__ void adam_step(AdamArrays<State, Working, Gradient> arrays, AdamStep step) {
  constexpr int N = kPackSize<State>;
  const bool has_working = arrays.working_weights.data != nullptr;
  for_each_strided_pack<N>(arrays.size, [&](int64_t first, int count) {
    const Floats<N> gradient = load<N>(arrays.gradient + first, count);
    Floats<N> w = arrays.weights.template load<N>(first, count);
    Floats<N> m = arrays.first_moment.template load<N>(first, count);
    Floats<N> v = arrays.second_moment.template load<N>(first, count);
    if (has_working) arrays.working_weights.template load<N>(first, count);  // for its checksum
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const float g = __fmul_rn(gradient[i], step.gradient_scale);
      m[i] = __fadd_rn(__fmul_rn(step.beta1, m[i]), __fmul_rn(step.one_minus_beta1, g));
      v[i] = __fadd_rn(__fmul_rn(step.beta2, v[i]), __fmul_rn(__fmul_rn(step.one_minus_beta2, g), g));
      const float change = __fdiv_rn(__fmul_rn(step.step_size, m[i]), __fadd_rn(__fsqrt_rn(v[i]), step.epsilon));
      w[i] = __fsub_rn(__fmul_rn(w[i], step.decay), change);
      if constexpr (!std::is_same_v<State, float>) {
        const uint32_t draw = step.rounding.draw(first + i);
        w[i] = rounded(w[i], draw);
        m[i] = rounded(m[i], draw >> 16);
        v[i] = rounded(v[i], mix32(draw));
      }
    }
    arrays.weights.store(first, count, w);
    arrays.first_moment.store(first, count, m);
    arrays.second_moment.store(first, count, v);
    if (has_working) arrays.working_weights.store(first, count, w);
  });
  arrays.weights.report();
  arrays.first_moment.report();
  arrays.second_moment.report();
  arrays.working_weights.report();
}

template <class State, class Working, class Gradient>
void launch_adam(cudaStream_t stream, int multiprocessors, const AdamState& state, ConstTensor gradient,
                 const AdamStep& step) {
  const Tensor working = state.working_weights;
  const AdamArrays<State, Working, Gradient> arrays{
      {state.weights, step.checksums, StateChecksums::weights},
      {state.first_moment, step.checksums, StateChecksums::first_moment},
      {state.second_moment, step.checksums, StateChecksums::second_moment},
      {working, step.checksums, StateChecksums::working_weights},
      gradient.as<Gradient>(),
      gradient.size()};
  launch(adam_step<State, Working, Gradient>, checksum_grid(arrays.size, kPackSize<State>, multiprocessors),
         {stream,
          {gradient, state.weights, state.first_moment, state.second_moment, working},
          {state.weights, state.first_moment, state.second_moment, working}},
         arrays, step);
}

}  // namespace

void CudaDevice::adam(const AdamState& state, ConstTensor gradient, const AdamStep& step) {
  if (gradient.empty()) return;
  with_state_type(state.weights.dtype, [&]<class State>(State) {
    with_float_type(state.working_weights.dtype, [&]<class Working>(Working) {
      with_state_type(gradient.dtype, [&]<class Gradient>(Gradient) {
        launch_adam<State, Working, Gradient>(stream(), properties().multiProcessorCount, state, gradient, step);
      });
    });
  });
}

}  // namespace weft::cuda
