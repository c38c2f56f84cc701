#pragma once

#include <cmath>
#include <span>

#include "kernels/checksum.hpp"
#include "kernels/dropout.hpp"
#include "kernels/stochastic_rounding.hpp"
#include "kernels/tensor.hpp"

// The arguments of the ops. The ops themselves are in op_list.hpp.
namespace weft {

enum class Activation { none, relu, gelu, gelu_tanh, silu };  // gelu is the exact form, with erf

struct LinearWeights {
  ConstTensor matrix;  // [Out, In]
  ConstTensor bias;    // [1, Out], or absent
};

// How an op writes the gradients of parameters.
struct Accumulation {
  bool overwrite = false;  // their contents are undefined, and are replaced
  bool deferred = false;   // those of gains and biases may wait for finish_sums(), and nothing uses them until then
};

struct LinearGradients {
  Tensor matrix;
  Tensor bias;
  Accumulation accumulation;
};

struct BiasGradient {
  Tensor bias;
  Accumulation accumulation;
};

// What is fused onto the end of a matmul. Every part is optional, and tensors have the result's shape.
struct Epilogue {
  Activation activation = Activation::none;
  // Written by linear() and read by linear_input_gradient(). With ReLU and no residual the first may leave it out, and
  // the second then takes the first's result in its place.
  Tensor pre_activation;
  Dropout dropout;
  ConstTensor residual;  // may be the result itself
};

struct NormWeights {
  ConstTensor gain;  // [1, D]
  ConstTensor bias;  // [1, D]
  float epsilon = 1e-5F;
  bool adds_one = false;  // the factor is 1 + gain, summed in fp32

  // Adding -0 changes no bit of any number.
  float gain_offset() const { return adds_one ? 1.0F : -0.0F; }
};

struct NormGradients {
  Tensor gain;  // these two are absent if they are frozen
  Tensor bias;
  Tensor branch_bias;  // optional: gets the sums of the residual's columns, or with no residual those of dx's
  Accumulation accumulation;
};

// One lookup: row ids[n] of `table`, times `scale`.
struct Lookup {
  ConstTensor table;  // [Rows, D], in the working type or fp32
  ConstTensor ids;    // i32[1, N]
  float scale = 1;
};

struct Scatter {
  ConstTensor ids;    // i32[1, N]
  ConstTensor order;  // i32[1, N]: 0..N-1, stably sorted by id, so that no back end needs atomics
  float scale = 1;
  int32_t skipped_id = -1;  // the padding row, which gets no gradient
};

// Sequences packed end to end: sequence s is rows [offsets[s], offsets[s + 1]), and is not empty.
struct Sequences {
  ConstTensor offsets;                    // i32[1, S + 1]
  std::span<const int32_t> host_offsets;  // the same on the host, valid during the call

  int64_t count() const { return std::ssize(host_offsets) - 1; }
};

struct AttentionInputs {
  ConstTensor q;  // [Nq, heads * head_dim]
  ConstTensor k;  // [Nk, kv_heads * head_dim]; query head h reads key head h / (heads / kv_heads)
  ConstTensor v;  // like k
  Sequences queries;
  Sequences keys;  // as many as `queries`
  int64_t heads = 1;
  int64_t kv_heads = 1;
  bool causal = true;  // of Lq queries and Lk >= Lq keys, query i sees keys 0 .. i + Lk - Lq
  Dropout dropout;     // on the probabilities; row keys are the queries'
  int64_t window = 0;  // if not 0, a causal query sees only the last so many of those keys
  float soft_cap = 0;  // if not 0, a scaled score s becomes soft_cap * tanh(s / soft_cap)
  float scale = 0;     // of the scores; 0 stands for 1 / sqrt(head_dim)

  int64_t head_dim() const { return q.cols / heads; }
  float score_scale() const { return scale != 0 ? scale : 1 / std::sqrt(static_cast<float>(head_dim())); }
};
inline constexpr int64_t kMaxHeadDim = 256;

// Turns each pair (i, i + R / 2) of the first R columns of each head by an angle that depends on the row's position.
struct Rotation {
  ConstTensor table;      // fp32 [Positions, R]: the cosines of a position's angles, then their sines
  ConstTensor positions;  // i32[1, N]
  bool inverse = false;   // which is the backward pass
  int64_t head_dim = 0;   // 0 stands for R
};

struct AttentionGradients {
  Tensor q;
  Tensor k;
  Tensor v;
};

struct CrossEntropy {
  ConstTensor targets;        // i32[1, N]
  float label_smoothing = 0;  // e: the target weighs 1 - e, and every other entry e / (V - 1)
  bool want_gradient = false;
  float gradient_scale = 1;
  float soft_cap = 0;  // if not 0, the loss is that of soft_cap(logits), and the gradient passes back through the cap
  float z_loss = 0;    // w: the gradient is also that of w * log(Z)^2, where Z is the sum of the row's exponentials
};

// The likeliest entries of each row, the likeliest first and ties by the lower id. Both are contiguous, and K <= V.
struct TopTokens {
  Tensor ids;                // i32[N, K]
  Tensor log_probabilities;  // fp32[N, K + 1]; the last column is that of one given id, whatever its rank
  float soft_cap = 0;        // if not 0, they are those of soft_cap(logits), which comes before the temperature
};

// With g = gradient * gradient_scale:  m = beta1 m + (1 - beta1) g;  v = beta2 v + (1 - beta2) g^2;
// w = w * decay - step_size * m / (sqrt(v) + epsilon). The caller folds the bias corrections into the last two.
struct AdamStep {
  float gradient_scale = 1;
  float beta1 = 0.9F;
  float beta2 = 0.999F;
  float one_minus_beta1 = 0.1F;  // given apart, since 1 - beta loses digits in fp32
  float one_minus_beta2 = 0.001F;
  float decay = 1;
  float step_size = 0;
  float epsilon = 1e-8F;
  RoundingKey rounding;  // for a state in bf16: w takes the low half of a draw, m the high, and v the next low half
  StateChecksums checksums;
};

// All flat, and of one size. The first three are fp32, or else all bf16.
struct AdamState {
  Tensor weights;
  Tensor first_moment;
  Tensor second_moment;
  Tensor working_weights;  // a copy of the new weights in another type, or absent
};

// With g = gradient * gradient_scale:  m += rate (g - m);  direction = m + rate (g - m), which is Nesterov's look
// ahead. Once the direction has been orthogonalised:  w = w * decay - step_size * direction.
struct MuonStep {
  float gradient_scale = 1;
  float rate = 0.05F;  // 1 - momentum
  float decay = 1;
  float step_size = 0;
  RoundingKey rounding;  // for a state in bf16: w takes the low half of a draw, and m the high
  StateChecksums checksums;
};

// alpha * left[M, K] * right[K, N] + beta * addend, all in bf16. A transposed operand is stored the other way round.
struct ScaledMatmul {
  ConstTensor left;
  bool left_transposed = false;
  ConstTensor right;
  bool right_transposed = false;
  float alpha = 1;
  ConstTensor addend;  // or absent
  float beta = 0;
  bool symmetric = false;  // the result is known to be, so half of it may be copied
  bool portable = false;   // a CPU gives the bits that one without bf16 instructions would
};

struct FixedPoint {
  float scale = 1;  // a power of two
  float limit = 0;  // the largest magnitude of a scaled term, at most 2^62
};

// sum_of_squares() rounds only within blocks of this many elements.
inline constexpr int64_t kSumBlock = 128;

class Ops {
 public:
  virtual ~Ops() = default;

#define WEFT_OP(...) virtual __VA_ARGS__ = 0
#include "kernels/op_list.hpp"
};

}  // namespace weft
