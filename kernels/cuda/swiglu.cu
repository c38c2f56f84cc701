#include "kernels/cuda/cuda_device.hpp"
#include "kernels/cuda/tensor_cores.cuh"
#include "kernels/cuda/threads.cuh"

namespace weft::cuda {
namespace {

__device__ __forceinline__ float logistic(float x) {
  return __fdividef(1.0F, 1.0F + fast_exp2(-kLog2E * x));
}

template <class T>
__global__ void apply_gate(Matrix<T> y, Matrix<const T> x, int64_t rows, int64_t cols) {
  constexpr int N = kPackSize<T>;
  for_each_pack<N>(rows, cols, [&](int64_t row, int64_t col, int count) {
    const Floats<N> gate = load<N>(x.at(row, col), count);
    Floats<N> up = load<N>(x.at(row, cols + col), count);
#pragma unroll
    for (int i = 0; i < N; ++i) up[i] *= gate[i] * logistic(gate[i]);
    store(y.at(row, col), count, up);
  });
}

template <class T>
__global__ void apply_gate_backward(Matrix<T> dx, Matrix<const T> dy, Matrix<const T> x, int64_t rows, int64_t cols) {
  constexpr int N = kPackSize<T>;
  for_each_pack<N>(rows, cols, [&](int64_t row, int64_t col, int count) {
    const Floats<N> gate = load<N>(x.at(row, col), count);
    const Floats<N> up = load<N>(x.at(row, cols + col), count);
    const Floats<N> incoming = load<N>(dy.at(row, col), count);
    Floats<N> at_gate;
    Floats<N> at_up;
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const float open = logistic(gate[i]);
      const float silu = gate[i] * open;
      at_gate[i] = incoming[i] * up[i] * fmaf(silu, 1.0F - open, open);
      at_up[i] = incoming[i] * silu;
    }
    store(dx.at(row, col), count, at_gate);
    store(dx.at(row, cols + col), count, at_up);
  });
}

}  // namespace

void CudaDevice::swiglu(Tensor y, ConstTensor x) {
  with_float_type(x.dtype, [&]<class T>(T) {
    launch(apply_gate<T>, pack_grid(y.rows, y.cols, kPackSize<T>), {stream(), {x}, {y}}, Matrix<T>(y),
           Matrix<const T>(x), y.rows, y.cols);
  });
}

void CudaDevice::swiglu_backward(Tensor dx, ConstTensor dy, ConstTensor x) {
  with_float_type(x.dtype, [&]<class T>(T) {
    launch(apply_gate_backward<T>, pack_grid(dy.rows, dy.cols, kPackSize<T>), {stream(), {dy, x}, {dx}}, Matrix<T>(dx),
           Matrix<const T>(dy), Matrix<const T>(x), dy.rows, dy.cols);
  });
}

}  // namespace weft::cuda
