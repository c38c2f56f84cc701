#include "kernels/cuda/column_sums.cuh"
#include "kernels/cuda/cuda_device.hpp"
#include "kernels/exact_sum.hpp"

// The sum of squares, and sums down the columns of a matrix for the gradients of biases.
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
__global__ void __launch_bounds__(kWarpSize* kTeams) add_up_columns(ColumnSums<1> to, Matrix<const T> x, int64_t rows) {
  constexpr int N = kPackSize<T>;
  const int col = static_cast<int>(blockIdx.y * blockDim.x + threadIdx.x) * N;
  const int64_t step = int64_t{gridDim.x} * blockDim.y;
  Floats<N> sums[1]{};
  for (int64_t row = int64_t{blockIdx.x} * blockDim.y + threadIdx.y; row < rows; row += kRowsInFlight * step) {
    Pack<T> packs[kRowsInFlight];
#pragma unroll
    for (int r = 0; r < kRowsInFlight; ++r) {
      packs[r] = row + r * step < rows ? load_pack<N>(x.at(row + r * step, col), to.cols - col) : Pack<T>{};
    }
#pragma unroll
    for (const Pack<T>& pack : packs) {
      const Floats<N> values = widen(pack);
#pragma unroll
      for (int i = 0; i < N; ++i) sums[0][i] += values[i];
    }
  }
  finish_column_sums(to, sums, col);
}

}  // namespace

void CudaDevice::sum_of_squares(Tensor sum, ConstTensor x) {
  if (x.empty()) return;
  const int64_t blocks = x.size() / kSumBlock;
  const int64_t rounds = ceil_div(blocks, kBlocksInFlight);
  const int64_t warps = std::min<int64_t>(rounds, kSumWarps);
  const int64_t grid = std::min(ceil_div(rounds, warps), int64_t{4} * properties().multiProcessorCount);
  launch(sum_squares, {extent(grid), extent(kWarpSize, warps)}, {stream(), {x}, {sum}}, sum.as<int64_t>(),
         x.as<float>(), blocks);
}

void CudaDevice::sum_columns(Tensor sums, ConstTensor x, bool overwrite) {
  with_float_type(x.dtype, [&]<class T>(T) {
    const int64_t tiles = ceil_div(x.cols, int64_t{kWarpSize} * kPackSize<T>);
    const int64_t teams = std::min(ceil_div(x.rows, kRowsInFlight), kTeams);
    const int64_t parts =
        column_parts(std::min(ceil_div(x.rows, teams * kRowsInFlight), ceil_div(max_partial_sums(), tiles)), tiles);
    const Tensor partial = parts > 1 ? scratch(DType::f32, parts, x.cols) : Tensor{};
    const ColumnSums<1> to{
        {sums.as<float>()}, overwrite, partial, reinterpret_cast<unsigned*>(arrivals_.get()), to_int(x.cols)};
    launch(add_up_columns<T>, {extent(parts, tiles), extent(kWarpSize, teams)},
           {stream(), {x, partial, overwrite ? Tensor{} : sums}, {partial, sums}}, to, Matrix<const T>(x), x.rows);
  });
}

}  // namespace weft::cuda
