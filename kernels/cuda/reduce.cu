#include "kernels/cuda/cuda_device.hpp"
#include "kernels/cuda/threads.cuh"
#include "kernels/exact_sum.hpp"

// The sum of squares, and sums down the columns of a matrix for the gradients of biases and gains. For the latter,
// blocks write partial sums and a second kernel adds those in a fixed order.
namespace weft::cuda {
namespace {

constexpr int64_t kTeams = 16;
constexpr int kRowsInFlight = 4;
constexpr int kFloats = kPackSize<float>;
constexpr int kSumWarps = 8;
constexpr int kBlocksInFlight = 4;
static_assert(kSumBlock == int64_t{kWarpSize} * kFloats, "a warp reads a block at once");

// A warp sums a block at a time, and its lane i keeps limb i of the exact total.
__global__ void __launch_bounds__(kSumWarps* kWarpSize) sum_squares(int64_t* sum, const float* x, int64_t blocks) {
  const auto lane = static_cast<int>(threadIdx.x);
  const int64_t step = int64_t{gridDim.x} * blockDim.y;
  int64_t limb = 0;
  for (int64_t block = int64_t{blockIdx.x} * blockDim.y + threadIdx.y; block < blocks;
       block += kBlocksInFlight * step) {
    Pack<float> packs[kBlocksInFlight];
#pragma unroll
    for (int b = 0; b < kBlocksInFlight; ++b) {
      const int64_t first = (block + b * step) * kSumBlock + int64_t{lane} * kFloats;
      packs[b] = block + b * step < blocks ? load_pack<kFloats>(x + first, kFloats) : Pack<float>{};
    }
#pragma unroll
    for (const Pack<float>& pack : packs) {
      const Floats<kFloats> values = widen(pack);
      float squares = 0;
#pragma unroll
      for (int i = 0; i < kFloats; ++i) squares = fmaf(values[i], values[i], squares);
      const ExactSum::Term term = ExactSum::split(reduce_lanes(squares, Add{}));
      if (lane == term.limb) limb += term.low;
      if (lane == term.limb + 1) limb += term.high;
    }
  }

  __shared__ int64_t of_warp[kSumWarps][kWarpSize];
  of_warp[threadIdx.y][lane] = limb;
  __syncthreads();
  if (threadIdx.y != 0 || lane >= ExactSum::kLimbs) return;
  for (unsigned warp = 1; warp < blockDim.y; ++warp) limb += of_warp[warp][lane];
  atomic_add(sum + lane, limb);
}

template <class T>
__global__ void __launch_bounds__(kWarpSize* kTeams)
    sum_columns(Matrix<float> partial_sums, Matrix<const T> x, int64_t rows, int cols) {
  constexpr int N = kPackSize<T>;
  const int col = static_cast<int>(blockIdx.x * blockDim.x + threadIdx.x) * N;
  const int64_t step = int64_t{gridDim.y} * blockDim.y;
  Floats<N> sums{};
  for (int64_t row = int64_t{blockIdx.y} * blockDim.y + threadIdx.y; row < rows; row += kRowsInFlight * step) {
    Pack<T> packs[kRowsInFlight];
#pragma unroll
    for (int r = 0; r < kRowsInFlight; ++r) {
      packs[r] = row + r * step < rows ? load_pack<N>(x.at(row + r * step, col), cols - col) : Pack<T>{};
    }
#pragma unroll
    for (const Pack<T>& pack : packs) {
      const Floats<N> values = widen(pack);
#pragma unroll
      for (int i = 0; i < N; ++i) sums[i] += values[i];
    }
  }
  sums = sum_over_teams(sums);
  if (threadIdx.y == 0) store(partial_sums.at(blockIdx.y, col), cols - col, sums);
}

__global__ void __launch_bounds__(kWarpSize* kTeams)
    finish_sums(float* first, float* second, Matrix<const float> partial_sums, int parts, int cols) {
  const int64_t col = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  Floats<1> sum{};
  if (col < cols) {
#pragma unroll 8
    for (auto part = static_cast<int>(threadIdx.y); part < parts; part += static_cast<int>(blockDim.y)) {
      sum[0] += *partial_sums.at(part, int64_t{blockIdx.y} * cols + col);
    }
  }
  sum = sum_over_teams(sum);
  if (threadIdx.y == 0 && col < cols) (blockIdx.y == 0 ? first : second)[col] += sum[0];
}

}  // namespace

void CudaDevice::sum_of_squares(Tensor sum, ConstTensor x) {
  if (x.empty()) return;
  const int64_t blocks = x.size() / kSumBlock;
  const int64_t rounds = ceil_div(blocks, kBlocksInFlight);
  const int64_t warps = std::min<int64_t>(rounds, kSumWarps);
  const int64_t grid = std::min(ceil_div(rounds, warps), int64_t{4} * properties().multiProcessorCount);
  launch(sum_squares, {extent(grid), extent(kWarpSize, warps)}, stream(), sum.as<int64_t>(), x.as<float>(), blocks);
}

void CudaDevice::add_partial_sums(Tensor first, Tensor second, ConstTensor partial_sums) {
  const int64_t teams = std::min(ceil_div(partial_sums.rows, 8), kTeams);
  launch(finish_sums, {extent(ceil_div(first.cols, kWarpSize), second.empty() ? 1 : 2), extent(kWarpSize, teams)},
         stream(), first.as<float>(), second.as<float>(), Matrix<const float>(partial_sums), to_int(partial_sums.rows),
         to_int(first.cols));
}

void CudaDevice::add_column_sums(Tensor sums, ConstTensor x) {
  with_float_type(x.dtype, [&]<class T>(T) {
    const int64_t tiles = ceil_div(x.cols, int64_t{kWarpSize} * kPackSize<T>);
    const int64_t teams = std::min(ceil_div(x.rows, kRowsInFlight), kTeams);
    const int64_t parts = std::min(ceil_div(x.rows, teams * kRowsInFlight), ceil_div(max_partial_sums(), tiles));
    const Tensor partial_sums = scratch(DType::f32, parts, x.cols);
    launch(sum_columns<T>, {extent(tiles, parts), extent(kWarpSize, teams)}, stream(), Matrix<float>(partial_sums),
           Matrix<const T>(x), x.rows, to_int(x.cols));
    add_partial_sums(sums, {}, partial_sums);
  });
}

}  // namespace weft::cuda
