#pragma once

#include <span>

#include "kernels/dropout.hpp"
#include "kernels/tensor.hpp"

// The ops that a back end provides. Rules for all of them:
//  - Outputs come first. N is the number of tokens in the micro-batch, at least 1.
//  - Activations and weights share one working type: fp32, bf16 or fp16. Arithmetic is fp32. Gradients of parameters
//    are fp32, and are added to.
//  - Any matrix may have a stride beyond its width, and any alignment; 16-byte aligned rows are the fast case. Nothing
//    outside a view is written. "Flat" tensors are contiguous.
//  - The same inputs give the same bits, on the same processor with the same number of threads.
namespace weft {

enum class Activation { none, relu, gelu, gelu_tanh };  // gelu is the exact form, with erf

struct LinearWeights {
  ConstTensor matrix;  // [Out, In]
  ConstTensor bias;    // [1, Out], or absent
};

struct LinearGradients {
  Tensor matrix;
  Tensor bias;
  bool overwrite = false;  // their contents are undefined, and are replaced
};

// What is fused onto the end of a product. Every part is optional, and tensors have the result's shape.
struct Epilogue {
  Activation activation = Activation::none;
  Tensor pre_activation;  // needed with an activation: written by linear(), read by linear_input_gradient()
  Dropout dropout;
  ConstTensor residual;  // may be the result itself
};

struct NormWeights {
  ConstTensor gain;  // [1, D]
  ConstTensor bias;  // [1, D]
  float epsilon = 1e-5F;
};

struct NormGradients {
  Tensor gain;
  Tensor bias;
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

  int64_t head_dim() const { return q.cols / heads; }
};
inline constexpr int64_t kMaxHeadDim = 256;

// Turns each pair (i, i + head_dim / 2) of each head by an angle that depends on the row's position.
struct Rotation {
  ConstTensor table;      // fp32 [Positions, head_dim]: the cosines of a position's angles, then their sines
  ConstTensor positions;  // i32[1, N]
  bool inverse = false;   // which is the backward pass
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
};

// The likeliest entries of each row, the likeliest first and ties by the lower id. Both are contiguous, and K <= V.
struct TopTokens {
  Tensor ids;                // i32[N, K]
  Tensor log_probabilities;  // fp32[N, K + 1]; the last column is that of one given id, whatever its rank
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
};

// All flat, and of one size.
struct AdamState {
  Tensor weights;  // fp32
  Tensor first_moment;
  Tensor second_moment;
  Tensor working_weights;  // a 16-bit copy of the new weights, or absent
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

  // y[N, Out] = residual + dropout(activation(x[N, In] * matrix^T + bias)).
  virtual void linear(Tensor y, ConstTensor x, LinearWeights weights, const Epilogue& epilogue) = 0;

  // dx[N, In] = residual + activation'(pre_activation) * dropout(dy[N, Out] * matrix). The epilogue is that of the
  // layer which made x.
  virtual void linear_input_gradient(Tensor dx, ConstTensor dy, ConstTensor matrix, const Epilogue& epilogue) = 0;

  // matrix[Out, In] += dy[N, Out]^T * x[N, In], and bias += the sums of dy's columns; or = those.
  virtual void linear_weight_gradient(LinearGradients gradients, ConstTensor dy, ConstTensor x) = 0;

  // y[N, D] = dropout(x[N, D]), which is also its backward pass. y may be x.
  virtual void dropout(Tensor y, ConstTensor x, const Dropout& dropout) = 0;

  // y[N, D] = normalise(x[N, D]) * gain + bias. Keeps fp32 stats[N, 2]: the mean and 1 / deviation.
  virtual void layer_norm(Tensor y, Tensor stats, ConstTensor x, NormWeights weights) = 0;

  // dx[N, D] = residual + the gradient at x. The residual may be absent. dx may be dy or the residual.
  virtual void layer_norm_backward(Tensor dx, NormGradients gradients, ConstTensor dy, ConstTensor x, ConstTensor stats,
                                   ConstTensor gain, ConstTensor residual) = 0;

  // The same two with the mean taken as zero, and no bias.
  virtual void rms_norm(Tensor y, Tensor stats, ConstTensor x, NormWeights weights) = 0;
  virtual void rms_norm_backward(Tensor dx, NormGradients gradients, ConstTensor dy, ConstTensor x, ConstTensor stats,
                                 ConstTensor gain, ConstTensor residual) = 0;

  // In place, on x[N, heads * head_dim].
  virtual void rotate(Tensor x, const Rotation& rotation) = 0;

  // y[N, F] = silu(gate) * up, where x[N, 2 F] is the gate and then up.
  virtual void swiglu(Tensor y, ConstTensor x) = 0;

  // dx[N, 2 F] = the gradient at x, given dy[N, F].
  virtual void swiglu_backward(Tensor dx, ConstTensor dy, ConstTensor x) = 0;

  // y[N, D] = dropout(tokens + positions). The positions' table may be absent.
  virtual void embed(Tensor y, const Lookup& tokens, const Lookup& positions, const Dropout& dropout) = 0;

  // gradient[ids[n], :] += scale * dy[n, :].
  virtual void embed_backward(Tensor gradient, ConstTensor dy, const Scatter& scatter) = 0;

  // y[Nq, heads * head_dim] = dropout(softmax(q k^T / sqrt(head_dim))) v, by sequence and head. Keeps contiguous fp32
  // stats[Nq, heads], whose meaning is the back end's own.
  virtual void attention(Tensor y, Tensor stats, const AttentionInputs& inputs) = 0;

  // Overwrites the three gradients.
  virtual void attention_backward(AttentionGradients gradients, ConstTensor dy, ConstTensor y, ConstTensor stats,
                                  const AttentionInputs& inputs) = 0;

  // Adds each row's loss, in nats, to the ExactSums in contiguous sums[2, kLimbs]: smoothed, then plain. If asked,
  // replaces logits[N, V] by gradient_scale times the smoothed loss's gradient.
  virtual void cross_entropy(Tensor sums, Tensor logits, const CrossEntropy& loss) = 0;

  // Of log(softmax(logits[N, V] / temperature)).
  virtual void top_tokens(TopTokens top, ConstTensor logits, float temperature, int32_t given_id) = 0;

  // Adds the squares of flat fp32 x, whose size is a multiple of kSumBlock, to the ExactSum in sum[1, kLimbs]. Each
  // block is summed in one fixed order, so cutting x between blocks does not change the total.
  virtual void sum_of_squares(Tensor sum, ConstTensor x) = 0;

  // An element's result does not depend on its offset, or on the number of threads. The gradient is flat fp32.
  virtual void adam(const AdamState& state, ConstTensor gradient, const AdamStep& step) = 0;

  // Flat fp32 sum += x.
  virtual void add(Tensor sum, ConstTensor x) = 0;

  // Flat fp32 y = a * y + b * x. An element's result does not depend on its offset.
  virtual void scale_add(Tensor y, float a, ConstTensor x, float b) = 0;

  // i64 sum[1, M] += round(scale * terms[k, M]) for each k, ties to even. A term that is not finite or passes the limit
  // adds nothing, and makes i64 faults[1, 1] grow.
  virtual void add_fixed_point(Tensor sum, Tensor faults, ConstTensor terms, FixedPoint format) = 0;

  // Flat fp32 y = the fp32 nearest to flat i64 x, times `scale`.
  virtual void from_fixed_point(Tensor y, ConstTensor x, float scale) = 0;

  // y[R, C] = x[R, C]. Either the types are equal, or both are floating types and it rounds to nearest even.
  virtual void copy(Tensor y, ConstTensor x) = 0;

  // Flat y = 0, in any type.
  virtual void zero(Tensor y) = 0;
};

}  // namespace weft
