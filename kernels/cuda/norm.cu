#include "kernels/cuda/column_sums.cuh"
#include "kernels/cuda/cuda_device.hpp"

// A team of threads takes a row, reads it once and keeps it in registers. Layer norm is centred, and RMS norm is not.
namespace weft::cuda {
namespace {

constexpr int kForwardThreads = 256;
constexpr int kKeptPacks = 4;  // by each thread in the forward pass; it reads the rest of a longer row again

// As many threads as a multiprocessor has registers for in the backward pass.
template <bool kCentred, bool kSumsBranch>
constexpr int kWidestTeam = kCentred || kSumsBranch ? 768 : 1024;

template <class T, bool kCentred>
__global__ void __launch_bounds__(kForwardThreads)
    normalise(Matrix<T> y, Matrix<float> stats, Matrix<const T> x, const T* gain, const T* bias, float gain_offset,
              float epsilon, int64_t rows, int cols) {
  constexpr int N = kPackSize<T>;
  const int64_t row = int64_t{blockIdx.x} * blockDim.y + threadIdx.y;
  const int end = row < rows ? cols : 0;  // a team with no row still joins the barriers
  const int first = static_cast<int>(threadIdx.x) * N;
  const int step = static_cast<int>(blockDim.x) * N;

  Pack<T> kept[kKeptPacks];
#pragma unroll
  for (int i = 0; i < kKeptPacks; ++i) {
    const int col = first + i * step;
    kept[i] = col < end ? load_pack<N>(x.at(row, col), end - col) : Pack<T>{};
  }
  const auto over_row = [&](auto visit) {
#pragma unroll
    for (int i = 0; i < kKeptPacks; ++i) {
      if (first + i * step < end) visit(widen(kept[i]), first + i * step);
    }
#pragma unroll 1
    for (int col = first + kKeptPacks * step; col < end; col += step) visit(load<N>(x.at(row, col), end - col), col);
  };

  float mean = 0;
  if constexpr (kCentred) {
    Floats<1> sum{};
    over_row([&](const Floats<N>& values, int) {
#pragma unroll
      for (int i = 0; i < N; ++i) sum[0] += values[i];
    });
    mean = reduce_team(sum, Add{})[0] / static_cast<float>(cols);
  }

  Floats<1> squares{};
  over_row([&](const Floats<N>& values, int col) {
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const float centred = col + i < end ? values[i] - mean : 0.0F;
      squares[0] = fmaf(centred, centred, squares[0]);
    }
  });
  const float inverse_deviation = 1.0F / sqrtf(reduce_team(squares, Add{})[0] / static_cast<float>(cols) + epsilon);

  over_row([&](Floats<N> values, int col) {
    const Floats<N> gains = offset_by(load<N>(gain + col, end - col), gain_offset);
    const Floats<N> biases = kCentred ? load<N>(bias + col, end - col) : Floats<N>{};
#pragma unroll
    for (int i = 0; i < N; ++i) values[i] = fmaf((values[i] - mean) * inverse_deviation, gains[i], biases[i]);
    store(y.at(row, col), end - col, values);
  });
  if (threadIdx.x == 0 && row < rows) {
    *stats.at(row, 0) = mean;
    *stats.at(row, 1) = inverse_deviation;
  }
}

template <class T>
struct NormBackward {
  Matrix<T> dx;
  Matrix<const T> dy;
  Matrix<const T> x;
  Matrix<const T> residual;
  Matrix<const float> stats;
  const T* gain;
  float gain_offset;
  Matrix<float> row_sums;  // [N, 2], only for rows that are wider than a team
  int64_t rows;
  int cols;
};

// The two sums over a row that every element's gradient needs: of dy * gain, and of that times the normalised x.
template <int N>
__device__ __forceinline__ void add_row_terms(Floats<2>& sums, const Floats<N>& dy, const Floats<N>& gain,
                                              const Floats<N>& normalised) {
#pragma unroll
  for (int i = 0; i < N; ++i) {
    sums[0] = fmaf(dy[i], gain[i], sums[0]);
    sums[1] = fmaf(dy[i] * gain[i], normalised[i], sums[1]);
  }
}

template <int N>
__device__ __forceinline__ Floats<N> standardise(Floats<N> x, float mean, float inverse_deviation) {
#pragma unroll
  for (int i = 0; i < N; ++i) x[i] = (x[i] - mean) * inverse_deviation;
  return x;
}

template <class T>
__global__ void __launch_bounds__(kForwardThreads) sum_wide_rows(NormBackward<T> p) {
  constexpr int N = kPackSize<T>;
  const int64_t row = blockIdx.x;
  Floats<2> sums{};
  for (int col = static_cast<int>(threadIdx.x) * N; col < p.cols; col += kForwardThreads * N) {
    const int count = p.cols - col;
    add_row_terms(sums, load<N>(p.dy.at(row, col), count), offset_by(load<N>(p.gain + col, count), p.gain_offset),
                  standardise(load<N>(p.x.at(row, col), count), *p.stats.at(row, 0), *p.stats.at(row, 1)));
  }
  sums = reduce_team(sums, Add{});
  if (threadIdx.x < 2) *p.row_sums.at(row, threadIdx.x) = threadIdx.x == 0 ? sums[0] : sums[1];
}

// What a thread reads of a row.
template <class T>
struct RowPacks {
  Pack<T> dy;
  Pack<T> x;
  Pack<T> residual;
  float mean;
  float inverse_deviation;
};

// Zeros beyond the last row.
template <class T>
__device__ __forceinline__ RowPacks<T> read_row(const NormBackward<T>& p, int64_t row, int col) {
  constexpr int N = kPackSize<T>;
  if (row >= p.rows) return {};
  const int count = p.cols - col;
  return {load_pack<N>(p.dy.at(row, col), count), load_pack<N>(p.x.at(row, col), count),
          p.residual ? load_pack<N>(p.residual.at(row, col), count) : Pack<T>{}, *p.stats.at(row, 0),
          *p.stats.at(row, 1)};
}

// A thread keeps to one pack of columns, so the parameters' gradients add up in its registers. It asks for its next
// row before it works on this one.
template <class T, bool kCentred, bool kSumsBranch, int kThreads = kWidestTeam<kCentred, kSumsBranch>>
__global__ void __launch_bounds__(kThreads, 1) normalise_backward(NormBackward<T> p, Matrix<float> parts) {
  constexpr int N = kPackSize<T>;
  const int first_col = static_cast<int>(blockIdx.y * blockDim.x) * N;
  const int col = first_col + static_cast<int>(threadIdx.x) * N;
  const int64_t step = int64_t{gridDim.x} * blockDim.y;
  const float per_column = 1.0F / static_cast<float>(p.cols);
  const Pack<T> gain = load_pack<N>(p.gain + col, p.cols - col);
  Floats<N> gain_gradient{};
  Floats<N> bias_gradient{};
  __shared__ float shared[kThreads * N];  // first for the branch's sums, since no registers are left
  const auto thread = static_cast<int>(threadIdx.y * blockDim.x + threadIdx.x);
  const auto add_to_branch = [&](const Floats<N>& terms) {
#pragma unroll
    for (int i = 0; i < N; ++i) shared[i * kThreads + thread] += terms[i];
  };
  for (int i = 0; kSumsBranch && i < N; ++i) shared[i * kThreads + thread] = 0;

  int64_t row = int64_t{blockIdx.x} * blockDim.y + threadIdx.y;
  RowPacks<T> next = read_row(p, row, col);
#pragma unroll 1
  for (; row - threadIdx.y < p.rows; row += step) {  // a team with no row still joins the barriers
    const RowPacks<T> now = next;
    if (kSumsBranch && p.residual) add_to_branch(widen(now.residual));
    next = read_row(p, row + step, col);

    Floats<2> sums{};
    if (!p.row_sums) {
      add_row_terms(sums, widen(now.dy), offset_by(widen(gain), p.gain_offset),
                    standardise(widen(now.x), now.mean, now.inverse_deviation));
      sums = reduce_team(sums, Add{});
    } else if (row < p.rows) {
      sums = {{*p.row_sums.at(row, 0), *p.row_sums.at(row, 1)}};
    }

    const Floats<N> normalised = standardise(widen(now.x), now.mean, now.inverse_deviation);
    const Floats<N> dy = widen(now.dy);
    const Floats<N> gains = offset_by(widen(gain), p.gain_offset);
    Floats<N> dx = widen(now.residual);
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const float projection = fmaf(normalised[i], sums[1], kCentred ? sums[0] : 0.0F) * per_column;
      dx[i] = fmaf(fmaf(dy[i], gains[i], -projection), now.inverse_deviation, dx[i]);
      gain_gradient[i] = fmaf(dy[i], normalised[i], gain_gradient[i]);
      bias_gradient[i] += dy[i];
    }
    if (row < p.rows) store(p.dx.at(row, col), p.cols - col, dx);
    if (kSumsBranch && !p.residual) add_to_branch(dx);
  }
  float* const part = parts.at(blockIdx.x, first_col);
  const int count = p.cols - first_col;
  if constexpr (kSumsBranch) {
    Floats<N> branch_gradient;
#pragma unroll
    for (int i = 0; i < N; ++i) branch_gradient[i] = shared[i * kThreads + thread];
    store_part(part + (kCentred ? 2 : 1) * int64_t{p.cols}, count, branch_gradient, shared);
  }
  store_part(part, count, gain_gradient, shared);
  if constexpr (kCentred) store_part(part + p.cols, count, bias_gradient, shared);
}

template <bool kCentred>
void launch_forward(cudaStream_t stream, Tensor y, Tensor stats, ConstTensor x, const NormWeights& weights) {
  with_float_type(x.dtype, [&]<class T>(T) {
    const int64_t threads = ceil_div(x.cols, int64_t{kKeptPacks} * kPackSize<T>);
    const int64_t team = std::min<int64_t>(round_up(threads, kWarpSize), kForwardThreads);
    const int64_t teams = std::min(kForwardThreads / team, x.rows);
    launch(normalise<T, kCentred>, {extent(ceil_div(x.rows, teams)), extent(team, teams)},
           {stream, {x, weights.gain, weights.bias}, {y, stats}}, Matrix<T>(y), Matrix<float>(stats),
           Matrix<const T>(x), weights.gain.as<T>(), weights.bias.as<T>(), weights.gain_offset(), weights.epsilon,
           x.rows, to_int(x.cols));
  });
}

}  // namespace

template <bool kCentred>
void CudaDevice::norm_backward(Tensor dx, const NormGradients& gradients, ConstTensor dy, ConstTensor x,
                               ConstTensor stats, const NormWeights& weights, ConstTensor residual) {
  const ConstTensor gain = weights.gain;
  const bool sums_branch = !gradients.branch_bias.empty();
  const RowParts rows(x, sums_branch ? kWidestTeam<kCentred, true> : kWidestTeam<kCentred, false>, max_partial_sums());
  const Tensor row_sums = rows.tiles > 1 ? scratch(DType::f32, x.rows, 2) : Tensor{};
  const Tensor parts = partial_sums_.take(
      {PartialSums::or_unwanted(gradients.gain, x.cols),
       kCentred ? PartialSums::or_unwanted(gradients.bias, x.cols) : Tensor{}, gradients.branch_bias},
      rows.count, gradients.accumulation.overwrite);
  with_float_type(x.dtype, [&]<class T>(T) {
    const NormBackward<T> problem{
        dx, dy, x, residual, stats, gain.as<T>(), weights.gain_offset(), row_sums, x.rows, to_int(x.cols)};
    if (rows.tiles > 1) {
      launch(sum_wide_rows<T>, {extent(x.rows), extent(kForwardThreads)}, {stream(), {dy, x, stats, gain}, {row_sums}},
             problem);
    }
    const LaunchOn on(stream(), {dy, x, residual, stats, gain, row_sums}, {dx, parts});
    if (sums_branch) {
      launch(normalise_backward<T, kCentred, true>, rows.shape(), on, problem, Matrix<float>(parts));
    } else {
      launch(normalise_backward<T, kCentred, false>, rows.shape(), on, problem, Matrix<float>(parts));
    }
  });
  if (!gradients.accumulation.deferred) finish_sums();
}

void CudaDevice::layer_norm(Tensor y, Tensor stats, ConstTensor x, NormWeights weights) {
  launch_forward<true>(stream(), y, stats, x, weights);
}

void CudaDevice::rms_norm(Tensor y, Tensor stats, ConstTensor x, NormWeights weights) {
  launch_forward<false>(stream(), y, stats, x, weights);
}

void CudaDevice::layer_norm_backward(Tensor dx, NormGradients gradients, ConstTensor dy, ConstTensor x,
                                     ConstTensor stats, NormWeights weights, ConstTensor residual) {
  norm_backward<true>(dx, gradients, dy, x, stats, weights, residual);
}

void CudaDevice::rms_norm_backward(Tensor dx, NormGradients gradients, ConstTensor dy, ConstTensor x, ConstTensor stats,
                                   NormWeights weights, ConstTensor residual) {
  norm_backward<false>(dx, gradients, dy, x, stats, weights, residual);
}

}  // namespace weft::cuda
