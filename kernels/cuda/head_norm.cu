#include <bit>

#include "kernels/cuda/column_sums.cuh"
#include "kernels/cuda/cuda_device.hpp"

// A team of up to 32 neighbouring lanes takes one head of one row, eight columns to a lane, so its sums need no
// barrier.
namespace weft::cuda {
namespace {

constexpr int kThreads = 512;
constexpr int N = kMaxHeadDim / kWarpSize;

template <class T>
struct HeadNorm {
  HeadNorm(ConstTensor input, const NormWeights& weights)
      : x(input),
        gain(weights.gain.as<T>()),
        gain_offset(weights.gain_offset()),
        epsilon(weights.epsilon),
        size(to_int(weights.gain.cols)),
        heads(to_int(input.cols / size)),
        items(to_int(input.rows * heads)) {}

  Matrix<const T> x;
  const T* gain;
  float gain_offset;
  float epsilon;
  int size;
  unsigned heads;
  unsigned items;  // the heads of all rows
};

// This lane's columns of an item. A team beyond the last item has none, but still joins its warp's shuffles.
struct Place {
  template <class T>
  __device__ __forceinline__ Place(const HeadNorm<T>& p, unsigned item)
      : row(item / p.heads),
        col(item % p.heads * p.size + threadIdx.x * N),
        count(item < p.items ? p.size - static_cast<int>(threadIdx.x) * N : 0) {}

  unsigned row;
  unsigned col;
  int count;
};

template <class T>
__device__ __forceinline__ Floats<N> load_gain(const HeadNorm<T>& p) {
  const int col = static_cast<int>(threadIdx.x) * N;
  return offset_by(load<N>(p.gain + col, p.size - col), p.gain_offset);
}

__device__ __forceinline__ float mean_product(const Floats<N>& a, const Floats<N>& b, int size) {
  float sum = 0;
#pragma unroll
  for (int i = 0; i < N; ++i) sum = fmaf(a[i], b[i], sum);
  for (int distance = static_cast<int>(blockDim.x) / 2; distance > 0; distance /= 2) {
    sum += __shfl_xor_sync(kAllLanes, sum, distance);
  }
  return sum / static_cast<float>(size);
}

template <class T>
__global__ void __launch_bounds__(kThreads) normalise_heads(Matrix<T> y, HeadNorm<T> p) {
  const Place at(p, blockIdx.x * blockDim.y + threadIdx.y);
  Floats<N> x = load<N>(p.x.at(at.row, at.col), at.count);
  const Floats<N> gain = load_gain(p);
  const float scale = 1.0F / sqrtf(mean_product(x, x, p.size) + p.epsilon);
#pragma unroll
  for (int i = 0; i < N; ++i) x[i] = x[i] * scale * gain[i];
  store(y.at(at.row, at.col), at.count, x);
}

// A lane keeps to the same columns of every head, so the gain's gradient adds up in its registers.
template <class T>
__global__ void __launch_bounds__(kThreads, 2)
    normalise_heads_backward(Matrix<T> dx, Matrix<float> parts, Matrix<const T> dy, HeadNorm<T> p) {
  const Floats<N> gain = load_gain(p);
  Floats<N> gain_gradient{};
#pragma unroll 1
  for (unsigned first = blockIdx.x * blockDim.y; first < p.items; first += gridDim.x * blockDim.y) {
    const Place at(p, first + threadIdx.y);
    Floats<N> x = load<N>(p.x.at(at.row, at.col), at.count);
    Floats<N> gradient = load<N>(dy.at(at.row, at.col), at.count);
    const float mean_square = mean_product(x, x, p.size);
    const float scale = at.count > 0 ? 1.0F / sqrtf(mean_square + p.epsilon) : 0.0F;  // epsilon may be 0
#pragma unroll
    for (int i = 0; i < N; ++i) {
      x[i] *= scale;
      gain_gradient[i] = fmaf(gradient[i], x[i], gain_gradient[i]);
      gradient[i] *= gain[i];
    }
    const float projection = mean_product(gradient, x, p.size);
#pragma unroll
    for (int i = 0; i < N; ++i) gradient[i] = fmaf(-x[i], projection, gradient[i]) * scale;
    store(dx.at(at.row, at.col), at.count, gradient);
  }
  __shared__ float shared[kThreads * N];
  store_part(parts.at(blockIdx.x, 0), p.size, gain_gradient, shared);
}

// One team for each head of each row, in blocks of whole warps.
struct HeadTeams {
  HeadTeams(ConstTensor x, int64_t size) {
    if (size > kMaxHeadDim) refuse_head_size(size);
    const int64_t items = x.size() / size;
    lanes = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(ceil_div(size, N))));
    teams = std::min(round_up(items, kWarpSize / lanes), kThreads / lanes);
    blocks = ceil_div(items, teams);
  }

  int64_t lanes;
  int64_t teams;  // in a block
  int64_t blocks;
};

}  // namespace

void CudaDevice::head_norm(Tensor y, ConstTensor x, NormWeights weights) {
  const HeadTeams plan(x, weights.gain.cols);
  with_float_type(x.dtype, [&]<class T>(T) {
    launch(normalise_heads<T>, {extent(plan.blocks), extent(plan.lanes, plan.teams)},
           {stream(), {x, weights.gain}, {y}}, Matrix<T>(y), HeadNorm<T>(x, weights));
  });
}

void CudaDevice::head_norm_backward(Tensor dx, NormGradients gradients, ConstTensor dy, ConstTensor x,
                                    NormWeights weights) {
  const HeadTeams plan(x, weights.gain.cols);
  const int64_t blocks = std::min({plan.blocks, max_partial_sums(), x.rows});
  const Tensor parts = partial_sums_.take({PartialSums::or_unwanted(gradients.gain, weights.gain.cols)}, blocks,
                                          gradients.accumulation.overwrite);
  with_float_type(x.dtype, [&]<class T>(T) {
    launch(normalise_heads_backward<T>, {extent(blocks), extent(plan.lanes, plan.teams)},
           {stream(), {dy, x, weights.gain}, {dx, parts}}, Matrix<T>(dx), Matrix<float>(parts), Matrix<const T>(dy),
           HeadNorm<T>(x, weights));
  });
  if (!gradients.accumulation.deferred) finish_sums();
}

}  // namespace weft::cuda
