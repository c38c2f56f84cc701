#include "kernels/cuda/cuda_device.hpp"
#include "kernels/cuda/threads.cuh"

// The matmul of last resort, for any strides and alignment. It takes no bias.
namespace weft::cuda {
namespace {

constexpr int kTile = 16;

template <class T>
struct Operand {
  Operand(ConstTensor matrix, bool transposed)
      : data(matrix.as<T>()), down(transposed ? 1 : matrix.stride), across(transposed ? matrix.stride : 1) {}

  __device__ float at(int64_t row, int64_t col) const { return load<4>(data + row * down + col * across, 1)[0]; }

  const T* data;
  int64_t down;
  int64_t across;
};

template <class T, class Result>
__global__ void multiply_tiles(Matrix<Result> d, Operand<T> a, Operand<T> b, Matrix<const Result> c, int64_t rows,
                               int64_t cols, int64_t depth, float alpha, float beta) {
  __shared__ float a_tile[kTile][kTile];
  __shared__ float b_tile[kTile][kTile];
  const int64_t tiles_across = ceil_div(cols, kTile);
  const int64_t row = blockIdx.x / tiles_across * kTile + threadIdx.y;
  const int64_t col = blockIdx.x % tiles_across * kTile + threadIdx.x;

  Floats<4> sum{};
  for (int64_t first = 0; first < depth; first += kTile) {
    a_tile[threadIdx.y][threadIdx.x] = row < rows && first + threadIdx.x < depth ? a.at(row, first + threadIdx.x) : 0;
    b_tile[threadIdx.y][threadIdx.x] = col < cols && first + threadIdx.y < depth ? b.at(first + threadIdx.y, col) : 0;
    __syncthreads();
#pragma unroll
    for (int k = 0; k < kTile; ++k) sum[0] = fmaf(a_tile[threadIdx.y][k], b_tile[k][threadIdx.x], sum[0]);
    __syncthreads();
  }
  if (row >= rows || col >= cols) return;
  sum[0] *= alpha;
  if (c) sum[0] += beta * load<4>(c.at(row, col), 1)[0];
  store(d.at(row, col), 1, sum);
}

template <class T, class Result>
void launch_tiles(const Matmul& matmul, cudaStream_t stream) {
  const Tensor d = matmul.d;
  launch(multiply_tiles<T, Result>, {extent(ceil_div(d.rows, kTile) * ceil_div(d.cols, kTile)), extent(kTile, kTile)},
         {stream, {matmul.a, matmul.b, matmul.c}, {d}}, Matrix<Result>(d), Operand<T>(matmul.a, matmul.a_transposed),
         Operand<T>(matmul.b, matmul.b_transposed), Matrix<const Result>(matmul.c), d.rows, d.cols, matmul.depth(),
         matmul.alpha, matmul.beta);
}

}  // namespace

void CudaDevice::plain_matmul(const Matmul& matmul) {
  with_float_type(matmul.a.dtype, [&]<class T>(T) {
    if (matmul.d.dtype == DType::f32) return launch_tiles<T, float>(matmul, stream());
    launch_tiles<T, T>(matmul, stream());
  });
}

}  // namespace weft::cuda
