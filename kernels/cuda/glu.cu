#include "kernels/cuda/activations.cuh"
#include "kernels/cuda/cuda_device.hpp"

namespace weft::cuda {
namespace {

template <class T, Activation kActivation>
__global__ void apply_gate(Matrix<T> y, Matrix<const T> x, int64_t rows, int64_t cols) {
  constexpr int N = kPackSize<T>;
  for_each_pack<N>(rows, cols, [&](int64_t row, int64_t col, int count) {
    const Floats<N> gate = activate(kActivation, load<N>(x.at(row, col), count));
    Floats<N> up = load<N>(x.at(row, cols + col), count);
#pragma unroll
    for (int i = 0; i < N; ++i) up[i] *= gate[i];
    store(y.at(row, col), count, up);
  });
}

template <class T, Activation kActivation>
__global__ void apply_gate_backward(Matrix<T> dx, Matrix<const T> dy, Matrix<const T> x, int64_t rows, int64_t cols) {
  constexpr int N = kPackSize<T>;
  for_each_pack<N>(rows, cols, [&](int64_t row, int64_t col, int count) {
    const Floats<N> gate = load<N>(x.at(row, col), count);
    const Floats<N> up = load<N>(x.at(row, cols + col), count);
    const Floats<N> incoming = load<N>(dy.at(row, col), count);
    Floats<N> at_gate = slope(kActivation, gate);
    Floats<N> at_up = activate(kActivation, gate);
#pragma unroll
    for (int i = 0; i < N; ++i) {
      at_gate[i] *= incoming[i] * up[i];
      at_up[i] *= incoming[i];
    }
    store(dx.at(row, col), count, at_gate);
    store(dx.at(row, cols + col), count, at_up);
  });
}

// A warp takes a row.
template <class T, Activation kActivation>
__global__ void apply_weighted_gate_backward(Matrix<T> x, Matrix<T> dy, float* d_weights, const float* weights,
                                             int64_t rows, int cols) {
  constexpr int N = kPackSize<T>;
  const int64_t row = row_of_warp();
  if (row >= rows) return;
  const float weight = weights[row];
  float dot = 0;
  for (int col = static_cast<int>(threadIdx.x) * N; col < cols; col += kWarpSize * N) {
    const Floats<N> gate = load<N>(x.at(row, col), cols - col);
    Floats<N> up = load<N>(x.at(row, cols + col), cols - col);
    const Floats<N> unweighted = load<N>(dy.at(row, col), cols - col);
    Floats<N> at_gate = slope(kActivation, gate);
    Floats<N> at_up = activate(kActivation, gate);
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const float result = at_up[i] * up[i];
      dot = fmaf(unweighted[i], result, dot);
      at_gate[i] *= unweighted[i] * weight * up[i];
      at_up[i] *= unweighted[i] * weight;
      up[i] = result * weight;
    }
    store(x.at(row, col), cols - col, at_gate);
    store(x.at(row, cols + col), cols - col, at_up);
    store(dy.at(row, col), cols - col, up);
  }
  dot = reduce_lanes(dot, Add{});
  if (threadIdx.x == 0) d_weights[row] = dot;
}

// Each activation has kernels of its own, so that none pays for the registers of another.
template <class Action>
void with_gate(DType dtype, Activation activation, Action&& action) {
  with_float_type(dtype, [&]<class T>(T) {
    const auto as = [&]<Activation kActivation>(std::integral_constant<Activation, kActivation>) {
      action(T{}, apply_gate<T, kActivation>, apply_gate_backward<T, kActivation>,
             apply_weighted_gate_backward<T, kActivation>);
    };
    if (activation == Activation::gelu) return as(std::integral_constant<Activation, Activation::gelu>{});
    if (activation == Activation::gelu_tanh) return as(std::integral_constant<Activation, Activation::gelu_tanh>{});
    as(std::integral_constant<Activation, Activation::silu>{});
  });
}

}  // namespace

void CudaDevice::glu(Tensor y, ConstTensor x, Activation activation) {
  with_gate(x.dtype, activation, [&]<class T>(T, auto apply_gate_kernel, auto, auto) {
    launch(apply_gate_kernel, pack_grid(y.rows, y.cols, kPackSize<T>), {stream(), {x}, {y}}, Matrix<T>(y),
           Matrix<const T>(x), y.rows, y.cols);
  });
}

void CudaDevice::glu_backward(Tensor dx, ConstTensor dy, ConstTensor x, Activation activation) {
  with_gate(x.dtype, activation, [&]<class T>(T, auto, auto apply_gate_backward_kernel, auto) {
    launch(apply_gate_backward_kernel, pack_grid(dy.rows, dy.cols, kPackSize<T>), {stream(), {dy, x}, {dx}},
           Matrix<T>(dx), Matrix<const T>(dy), Matrix<const T>(x), dy.rows, dy.cols);
  });
}

void CudaDevice::weighted_glu_backward(Tensor x, Tensor dy, Tensor d_weights, ConstTensor weights,
                                       Activation activation) {
  with_gate(x.dtype, activation, [&]<class T>(T, auto, auto, auto weighted_kernel) {
    launch(weighted_kernel, warp_grid(x.rows), {stream(), {x, dy}, {x, dy}}, Matrix<T>(x), Matrix<T>(dy),
           d_weights.as<float>(), weights.as<float>(), x.rows, to_int(dy.cols));
  });
}

}  // namespace weft::cuda
