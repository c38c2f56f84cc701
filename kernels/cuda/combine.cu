#include "kernels/cuda/cuda_device.hpp"
#include "kernels/cuda/threads.cuh"

namespace weft::cuda {
namespace {

template <class T>
__global__ void combine_rows(Matrix<T> y, Matrix<const T> rows, Matrix<const int32_t> places,
                             Matrix<const float> weights, DropoutMask dropout, Matrix<const T> residual, int active,
                             int64_t tokens, int64_t cols) {
  constexpr int N = kPackSize<T>;
  for_each_pack<N>(tokens, cols, [&](int64_t token, int64_t col, int count) {
    Floats<N> sum{};
#pragma unroll 4
    for (int k = 0; k < active; ++k) {
      const Floats<N> term = load<N>(rows.at(*places.at(token, k), col), count);
      const float weight = weights ? *weights.at(token, k) : 1.0F;
#pragma unroll
      for (int i = 0; i < N; ++i) sum[i] = fmaf(term[i], weight, sum[i]);
    }
    dropout.apply(sum, token, col);
    if (residual) {
      const Floats<N> base = load<N>(residual.at(token, col), count);
#pragma unroll
      for (int i = 0; i < N; ++i) sum[i] += base[i];
    }
    store(y.at(token, col), count, sum);
  });
}

}  // namespace

void CudaDevice::combine(Tensor y, const Mixture& mixture, const Dropout& dropout, ConstTensor residual) {
  with_float_type(y.dtype, [&]<class T>(T) {
    launch(combine_rows<T>, pack_grid(y.rows, y.cols, kPackSize<T>), {stream(), {mixture.rows, residual}, {y}},
           Matrix<T>(y), Matrix<const T>(mixture.rows), Matrix<const int32_t>(mixture.places),
           Matrix<const float>(mixture.weights), DropoutMask(dropout), Matrix<const T>(residual),
           to_int(mixture.places.cols), y.rows, y.cols);
  });
}

}  // namespace weft::cuda
