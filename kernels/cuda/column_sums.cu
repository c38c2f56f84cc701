#include "kernels/cuda/column_sums.cuh"
#include "kernels/cuda/cuda_device.hpp"

// The gradients of biases that no norm sums, and the launch that completes all sums down columns.
namespace weft::cuda {
namespace {

constexpr int kMostThreads = 512;
constexpr int kPartTeams = 32;
constexpr int kRowsInFlight = 4;

template <class T>
__global__ void __launch_bounds__(kMostThreads)
    sum_part(Matrix<float> parts, Matrix<T> dropped, Matrix<const T> x, DropoutMask dropout, int64_t rows, int cols) {
  constexpr int N = kPackSize<T>;
  const int first_col = static_cast<int>(blockIdx.y * blockDim.x) * N;
  const int col = first_col + static_cast<int>(threadIdx.x) * N;
  const int64_t step = int64_t{gridDim.x} * blockDim.y;
  Floats<N> sums{};
  for (int64_t row = int64_t{blockIdx.x} * blockDim.y + threadIdx.y; row < rows; row += kRowsInFlight * step) {
    Pack<T> packs[kRowsInFlight];
#pragma unroll
    for (int r = 0; r < kRowsInFlight; ++r) {
      packs[r] = row + r * step < rows ? load_pack<N>(x.at(row + r * step, col), cols - col) : Pack<T>{};
    }
#pragma unroll
    for (int r = 0; r < kRowsInFlight; ++r) {
      if (row + r * step >= rows) continue;
      Floats<N> values = widen(packs[r]);
      dropout.apply(values, row + r * step, col);
      if (dropped) store(dropped.at(row + r * step, col), cols - col, values);
#pragma unroll
      for (int i = 0; i < N; ++i) sums[i] += values[i];
    }
  }
  __shared__ float shared[kMostThreads * N];
  store_part(parts.at(blockIdx.x, first_col), cols - first_col, sums, shared);
}

struct Sum {
  float* result;
  const float* parts;
  int stride;
  int rows;
  int cols;
  bool overwrite;
};

struct Sums {
  Sum each[PartialSums::kMostWaiting];
};

// blockIdx.y chooses the sum. Teams beyond its parts add zeros, so its bits do not depend on the other sums.
__global__ void __launch_bounds__(kWarpSize* kPartTeams) add_parts(Sums sums) {
  __shared__ float of_team[kPartTeams][kWarpSize];
  const Sum sum = sums.each[blockIdx.y];
  if (static_cast<int>(blockIdx.x * kWarpSize) >= sum.cols) return;
  const auto col = static_cast<int>(blockIdx.x * kWarpSize + threadIdx.x);
  const int rows = col < sum.cols ? sum.rows : 0;
  const float before = col < sum.cols && threadIdx.y == 0 && !sum.overwrite ? sum.result[col] : 0.0F;
  float terms = 0;
#pragma unroll 8
  for (auto row = static_cast<int>(threadIdx.y); row < rows; row += static_cast<int>(blockDim.y)) {
    terms += sum.parts[int64_t{row} * sum.stride + col];
  }
  of_team[threadIdx.y][threadIdx.x] = terms;
  __syncthreads();
  if (threadIdx.y != 0 || col >= sum.cols) return;
  for (unsigned team = 1; team < blockDim.y; ++team) terms += of_team[team][threadIdx.x];
  sum.result[col] = before + terms;
}

void launch_sum_part(cudaStream_t stream, const LaunchShape& shape, Tensor parts, Tensor dropped, ConstTensor x,
                     const Dropout& dropout) {
  with_float_type(x.dtype, [&]<class T>(T) {
    launch(sum_part<T>, shape, {stream, {x}, {parts, dropped}}, Matrix<float>(parts), Matrix<T>(dropped),
           Matrix<const T>(x), DropoutMask(dropout), x.rows, to_int(x.cols));
  });
}

}  // namespace

void PartialSums::reserve(int64_t bytes) {
  if (bytes <= size_) return;
  finish();
  runtime_.synchronize();
  size_ = 0;
  memory_.reset();
  memory_ = runtime_.allocate(bytes, Memory::device);
  size_ = bytes;
}

Tensor PartialSums::take(std::initializer_list<Tensor> results, int64_t parts, bool overwrite) {
  int64_t cols = 0;
  for (const Tensor& result : results) cols += result.size();
  const int64_t bytes = parts * cols * size_of(DType::f32);
  if (used_ + bytes > size_ || count_ + std::ssize(results) > kMostWaiting) finish();
  reserve(bytes);
  const Tensor all{memory_.get() + used_, DType::f32, parts, cols, cols};
  used_ += bytes;
  int64_t first = 0;
  for (const Tensor& result : results) {
    if (!result.empty() && result.data != nullptr)
      waiting_.at(count_++) = {result, all.col_range(first, result.cols), overwrite};
    first += result.size();
  }
  return all;
}

void PartialSums::finish() {
  used_ = 0;
  if (count_ == 0) return;
  Sums sums{};
  LaunchOn on(runtime_.stream());
  int64_t most_rows = 0;
  int64_t most_cols = 0;
  for (int i = 0; i < count_; ++i) {
    const auto& [result, parts, overwrite] = waiting_.at(i);
    sums.each[i] = {result.as<float>(), parts.as<float>(),  to_int(parts.stride),
                    to_int(parts.rows), to_int(parts.cols), overwrite};
    on.bytes_read += parts.bytes() + (overwrite ? 0 : result.bytes());
    on.bytes_written += result.bytes();
    most_rows = std::max(most_rows, parts.rows);
    most_cols = std::max(most_cols, parts.cols);
  }
  launch(add_parts,
         {extent(ceil_div(most_cols, kWarpSize), count_), extent(kWarpSize, std::min<int64_t>(most_rows, kPartTeams))},
         on, sums);
  count_ = 0;
}

void CudaDevice::finish_sums() {
  partial_sums_.finish();
}

// Narrow tiles, so that a wide matrix has few parts.
void CudaDevice::sum_columns(BiasGradient gradient, ConstTensor x) {
  const int64_t tiles = ceil_div(x.cols * size_of(x.dtype), int64_t{kWarpSize} * kPackSize<char>);
  const int64_t teams = std::min<int64_t>(ceil_div(x.rows, kRowsInFlight), kMostThreads / kWarpSize);
  const int64_t count = std::clamp(max_partial_sums() / tiles, int64_t{1}, ceil_div(x.rows, teams * kRowsInFlight));
  const Tensor parts = partial_sums_.take({gradient.bias}, count, gradient.accumulation.overwrite);
  launch_sum_part(stream(), {extent(count, tiles), extent(kWarpSize, teams)}, parts, {}, x, {});
  if (!gradient.accumulation.deferred) finish_sums();
}

void CudaDevice::dropout_backward(Tensor dx, BiasGradient gradient, ConstTensor dy, const Dropout& dropout) {
  const RowParts rows(dy, kMostThreads, max_partial_sums());
  const Tensor parts = partial_sums_.take({gradient.bias}, rows.count, gradient.accumulation.overwrite);
  launch_sum_part(stream(), rows.shape(), parts, dx, dy, dropout);
  if (!gradient.accumulation.deferred) finish_sums();
}

}  // namespace weft::cuda
