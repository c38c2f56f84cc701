#include "kernels/cuda/cuda_device.hpp"
#include "kernels/cuda/threads.cuh"

namespace weft::cuda {
namespace {

constexpr int kFloats = kPackSize<float>;

template <class T>
struct AdamArrays {
  float* weights;
  float* first_moment;
  float* second_moment;
  T* working_weights;
  const float* gradient;
  int64_t size;
};

// The _rn forms are never fused into multiply-adds, so every element gets the bits that the CPU gives it.
template <class T>
__global__ void adam_step(AdamArrays<T> arrays, AdamStep step) {
  for_each_pack<kFloats>(1, arrays.size, [&](int64_t, int64_t first, int count) {
    const Floats<kFloats> gradient = load<kFloats>(arrays.gradient + first, count);
    Floats<kFloats> w = load<kFloats>(arrays.weights + first, count);
    Floats<kFloats> m = load<kFloats>(arrays.first_moment + first, count);
    Floats<kFloats> v = load<kFloats>(arrays.second_moment + first, count);
#pragma unroll
    for (int i = 0; i < kFloats; ++i) {
      const float g = __fmul_rn(gradient[i], step.gradient_scale);
      m[i] = __fadd_rn(__fmul_rn(step.beta1, m[i]), __fmul_rn(step.one_minus_beta1, g));
      v[i] = __fadd_rn(__fmul_rn(step.beta2, v[i]), __fmul_rn(__fmul_rn(step.one_minus_beta2, g), g));
      const float change = __fdiv_rn(__fmul_rn(step.step_size, m[i]), __fadd_rn(__fsqrt_rn(v[i]), step.epsilon));
      w[i] = __fsub_rn(__fmul_rn(w[i], step.decay), change);
    }
    store(arrays.weights + first, count, w);
    store(arrays.first_moment + first, count, m);
    store(arrays.second_moment + first, count, v);
    if (arrays.working_weights != nullptr) store(arrays.working_weights + first, count, w);
  });
}

}  // namespace

void CudaDevice::adam(const AdamState& state, ConstTensor gradient, const AdamStep& step) {
  if (gradient.empty()) return;
  const Tensor working = state.working_weights.empty() ? Tensor{} : state.working_weights;
  with_float_type(working.dtype, [&]<class T>(T) {
    const AdamArrays<T> arrays{
        state.weights.as<float>(), state.first_moment.as<float>(), state.second_moment.as<float>(),
        working.as<T>(),           gradient.as<float>(),           gradient.size()};
    launch(adam_step<T>, pack_grid(1, arrays.size, kFloats),
           {stream(),
            {gradient, state.weights, state.first_moment, state.second_moment},
            {state.weights, state.first_moment, state.second_moment, working}},
           arrays, step);
  });
}

}  // namespace weft::cuda
