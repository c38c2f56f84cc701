#include "kernels/cuda/activations.cuh"
#include "kernels/cuda/cuda_device.hpp"
#include "kernels/cuda/row_summary.cuh"
#include "kernels/exact_sum.hpp"

// A block takes a row of logits. One pass finds the softmax's normaliser; a second, which runs backwards so as to
// find the row still in the cache, writes the gradient.
namespace weft::cuda {
namespace {

constexpr int64_t kMaxThreads = 1024;
constexpr int kPacksInFlight = 2;

struct LossTerms {
  const int32_t* targets;
  float target_weight;
  float other_weight;
  float z_weight;
  float gradient_scale;
  bool want_gradient;
};

__device__ void add_exactly(int64_t* limbs, float value) {
  const ExactSum::Term term = ExactSum::split(value);
  atomic_add(limbs + term.limb, term.low);
  atomic_add(limbs + term.limb + 1, term.high);
}

template <class T, bool kCapped>
__global__ void __launch_bounds__(kMaxThreads)
    row_loss(int64_t* sums, Matrix<T> logits, LossTerms loss, SoftCap<T> cap, int cols) {
  constexpr int N = kPackSize<T>;
  T* const row = logits.at(blockIdx.x, 0);
  const int target = loss.targets[blockIdx.x];
  const int step = static_cast<int>(blockDim.x) * N;
  const int first = static_cast<int>(threadIdx.x) * N;
  const auto capped = [&](float logit) { return kCapped ? cap(logit) : logit; };
  const float target_logit = threadIdx.x == 0 ? capped(load<N>(row + target, 1)[0]) : 0.0F;

  const auto over_packs = [&](int start, auto visit) {
    Pack<T> packs[kPacksInFlight];
#pragma unroll
    for (int i = 0; i < kPacksInFlight; ++i) packs[i] = load_pack<N>(row + start + i * step, cols - start - i * step);
#pragma unroll
    for (int i = 0; i < kPacksInFlight; ++i) {
      if (start + i * step < cols) visit(map(widen(packs[i]), capped), start + i * step);
    }
  };

  RowSummary summary;
  int start = first;
  for (; start < cols; start += kPacksInFlight * step) {
    over_packs(start, [&](const Floats<N>& values, int col) { summary.add(values, cols - col); });
  }
  summary.rebase(reduce_team(Floats<1>{{summary.max}}, Max{})[0]);
  const Floats<2> totals = reduce_team(Floats<2>{{summary.exponentials, summary.total}}, Add{});
  const float log_sum = logf(totals[0]);
  const float log_z = log_sum + summary.max;

  if (threadIdx.x == 0) {
    const float plain = log_sum + (summary.max - target_logit);
    const float of_all = fmaf(static_cast<float>(cols), log_z, -totals[1]);
    add_exactly(sums, loss.other_weight == 0
                          ? plain
                          : fmaf(loss.target_weight - loss.other_weight, plain, loss.other_weight * of_all));
    add_exactly(sums + ExactSum::kLimbs, plain);
    if (loss.z_weight != 0) add_exactly(sums + int64_t{2} * ExactSum::kLimbs, loss.z_weight * log_z * log_z);
  }
  if (!loss.want_gradient) return;
  __syncthreads();  // the target's logit has been read

  // The gradient of log(Z) is the softmax, so the z-loss only scales that term.
  const float per_exponential = loss.gradient_scale * fmaf(2 * loss.z_weight, log_z, 1.0F) / totals[0];
  const float at_target = -loss.gradient_scale * loss.target_weight;
  const float elsewhere = -loss.gradient_scale * loss.other_weight;
  while ((start -= kPacksInFlight * step) >= 0) {
    over_packs(start, [&](const Floats<N>& inputs, int col) {
      Floats<N> values = map(inputs, [&](float logit) { return fast_exp2((logit - summary.max) * kLog2E); });
      if (target < col || target >= col + N) {
#pragma unroll
        for (int i = 0; i < N; ++i) values[i] = fmaf(values[i], per_exponential, elsewhere);
      } else {
#pragma unroll
        for (int i = 0; i < N; ++i)
          values[i] = fmaf(values[i], per_exponential, col + i == target ? at_target : elsewhere);
      }
      if constexpr (kCapped) {
#pragma unroll
        for (int i = 0; i < N; ++i) values[i] *= cap.slope(inputs[i]);
      }
      store(row + col, cols - col, values);
    });
  }
}

template <class T>
__global__ void cap_logits(Matrix<T> x, SoftCap<T> cap, int64_t rows, int64_t cols) {
  constexpr int N = kPackSize<T>;
  for_each_pack<N>(rows, cols, [&](int64_t row, int64_t col, int count) {
    store(x.at(row, col), count, map(load<N>(x.at(row, col), count), cap));
  });
}

}  // namespace

void CudaDevice::soft_cap(Tensor x, float cap) {
  if (cap == 0) return;
  with_float_type(x.dtype, [&]<class T>(T) {
    launch(cap_logits<T>, pack_grid(x.rows, x.cols, kPackSize<T>), {stream(), {x}, {x}}, Matrix<T>(x), SoftCap<T>(cap),
           x.rows, x.cols);
  });
}

void CudaDevice::cross_entropy(Tensor sums, Tensor logits, const CrossEntropy& loss) {
  const float other_weight = logits.cols > 1 ? loss.label_smoothing / static_cast<float>(logits.cols - 1) : 0.0F;
  const LossTerms terms{loss.targets.as<int32_t>(), 1 - loss.label_smoothing, other_weight, loss.z_loss,
                        loss.gradient_scale,        loss.want_gradient};
  with_float_type(logits.dtype, [&]<class T>(T) {
    constexpr int64_t kPerThread = int64_t{2} * kPacksInFlight * kPackSize<T>;
    const int64_t threads = std::min(round_up(ceil_div(logits.cols, kPerThread), kWarpSize), kMaxThreads);
    if (loss.soft_cap != 0) {
      launch(row_loss<T, true>, {extent(logits.rows), extent(threads)},
             {stream(), {logits}, {loss.want_gradient ? logits : Tensor{}}}, sums.as<int64_t>(), Matrix<T>(logits),
             terms, SoftCap<T>(loss.soft_cap), to_int(logits.cols));
    } else {
      launch(row_loss<T, false>, {extent(logits.rows), extent(threads)},
             {stream(), {logits}, {loss.want_gradient ? logits : Tensor{}}}, sums.as<int64_t>(), Matrix<T>(logits),
             terms, SoftCap<T>(loss.soft_cap), to_int(logits.cols));
    }
  });
}

}  // namespace weft::cuda
