// The ops that a back end provides. Rules for all of them:
//  - Outputs come first. N is the number of tokens in the micro-batch, at least 1.
//  - Activations and weights share one working type: fp32, bf16 or fp16. Arithmetic is fp32. Gradients of parameters
//    are fp32, and are added to unless an Accumulation says otherwise.
//  - Any matrix may have a stride beyond its width, and any alignment; 16-byte aligned rows are the fast case. Nothing
//    outside a view is written. "Flat" tensors are contiguous.
//  - The same inputs give the same bits, on the same processor with the same number of threads.
//
// A class includes this file in its body, having defined WEFT_OP to say how it declares an op. The arguments' types are
// in ops.hpp.

// y[N, Out] = residual + dropout(activation(x[N, In] * matrix^T + bias)).
WEFT_OP(void linear(Tensor y, ConstTensor x, LinearWeights weights, const Epilogue& epilogue));

// dx[N, In] = residual + activation'(pre_activation) * dropout(dy[N, Out] * matrix). The epilogue is that of the
// layer which made x.
WEFT_OP(void linear_input_gradient(Tensor dx, ConstTensor dy, ConstTensor matrix, const Epilogue& epilogue));

// matrix[Out, In] += dy[N, Out]^T * x[N, In], and bias += the sums of dy's columns.
WEFT_OP(void linear_weight_gradient(LinearGradients gradients, ConstTensor dy, ConstTensor x));

// y[N, D] = dropout(x[N, D]), which is also its backward pass. y may be x.
WEFT_OP(void dropout(Tensor y, ConstTensor x, const Dropout& dropout));

// dx[N, D] = dropout(dy[N, D]), and bias += the sums of its columns. dx may be dy, or absent. With no dropout, the sums
// have the bits of a norm's branch_bias for the residual dy.
WEFT_OP(void dropout_backward(Tensor dx, BiasGradient gradient, ConstTensor dy, const Dropout& dropout));

// y[N, D] = dropout(activation(x[N, D])). y may be x. In fp32 it has the bits of the linear() that kept this x.
WEFT_OP(void activate(Tensor y, ConstTensor x, Activation activation, const Dropout& dropout));

// Completes the deferred gradients of gains and biases, together. Deferring changes no bit.
WEFT_OP(void finish_sums());

// y[N, D] = normalise(x[N, D]) * gain + bias. Keeps fp32 stats[N, 2]: the mean and 1 / deviation.
WEFT_OP(void layer_norm(Tensor y, Tensor stats, ConstTensor x, NormWeights weights));

// dx[N, D] = residual + the gradient at x. The residual may be absent. dx may be dy or the residual. Of the
// weights it needs only the gain and adds_one.
WEFT_OP(void layer_norm_backward(Tensor dx, NormGradients gradients, ConstTensor dy, ConstTensor x, ConstTensor stats,
                                 NormWeights weights, ConstTensor residual));

// The same two with the mean taken as zero, and no bias.
WEFT_OP(void rms_norm(Tensor y, Tensor stats, ConstTensor x, NormWeights weights));
WEFT_OP(void rms_norm_backward(Tensor dx, NormGradients gradients, ConstTensor dy, ConstTensor x, ConstTensor stats,
                               NormWeights weights, ConstTensor residual));

// RMS norm over each head of x[N, heads * head_dim], with one gain[1, head_dim] for all. y may be x. It keeps no
// statistics: the backward pass takes the same x and weights, and sums the squares again.
WEFT_OP(void head_norm(Tensor y, ConstTensor x, NormWeights weights));

// dx[N, heads * head_dim] = the gradient at x. dx may be dy. Of the gradients it writes only the gain's.
WEFT_OP(void head_norm_backward(Tensor dx, NormGradients gradients, ConstTensor dy, ConstTensor x,
                                NormWeights weights));

// In place, on x[N, heads * head_dim].
WEFT_OP(void rotate(Tensor x, const Rotation& rotation));

// y[N, F] = activation(gate) * up, where x[N, 2 F] is the gate and then up. With silu this is SwiGLU, and with either
// GELU it is GeGLU. Those are the three that it takes.
WEFT_OP(void glu(Tensor y, ConstTensor x, Activation activation));

// dx[N, 2 F] = the gradient at x, given dy[N, F]. dx may be x.
WEFT_OP(void glu_backward(Tensor dx, ConstTensor dy, ConstTensor x, Activation activation));

// y[N, D] = dropout(tokens + positions). The positions' table may be absent.
WEFT_OP(void embed(Tensor y, const Lookup& tokens, const Lookup& positions, const Dropout& dropout));

// gradient[ids[n], :] += scale * dy[n, :].
WEFT_OP(void embed_backward(Tensor gradient, ConstTensor dy, const Scatter& scatter));

// y[Nq, heads * head_dim] = dropout(softmax(soft_cap(scale * q k^T))) v, by sequence and head. Keeps contiguous fp32
// stats[Nq, heads], whose meaning is the back end's own.
WEFT_OP(void attention(Tensor y, Tensor stats, const AttentionInputs& inputs));

// Overwrites the three gradients.
WEFT_OP(void attention_backward(AttentionGradients gradients, ConstTensor dy, ConstTensor y, ConstTensor stats,
                                const AttentionInputs& inputs));

// Adds each row's loss, in nats, to the ExactSums in contiguous sums[2, kLimbs]: smoothed, then plain. A z-loss
// goes to a third row. If asked, replaces logits[N, V] by gradient_scale times the gradient of smoothed loss + z-loss.
WEFT_OP(void cross_entropy(Tensor sums, Tensor logits, const CrossEntropy& loss));

// In place: x[N, V] = cap * tanh(x / cap). For sampling; the ops on either side of this one have the cap built in.
WEFT_OP(void soft_cap(Tensor x, float cap));

// Of log(softmax(logits[N, V] / temperature)).
WEFT_OP(void top_tokens(TopTokens top, ConstTensor logits, float temperature, int32_t given_id));

// Adds the squares of flat fp32 or bf16 x, whose size is a multiple of kSumBlock, to the ExactSum in sum[1, kLimbs].
// Each block is summed in one fixed order, so cutting x between blocks does not change the total.
WEFT_OP(void sum_of_squares(Tensor sum, ConstTensor x));

// i64 sum[1, 1] += the checksum of flat x, of any type, as a part of an array that begins at element `first`. All
// devices give the same sum, and any flipped bit changes it. checksum.hpp has the definition.
WEFT_OP(void checksum(Tensor sum, ConstTensor x, int64_t first));

// An element's result does not depend on its offset, or on the number of threads. The gradient is flat fp32 or bf16.
WEFT_OP(void adam(const AdamState& state, ConstTensor gradient, const AdamStep& step));

// The two halves of Muon's step, on flat tensors and with the same promise. The direction is bf16, and the others are
// fp32 or bf16. The working weights are a copy in another type, or absent.
WEFT_OP(void muon_direction(Tensor direction, Tensor momentum, ConstTensor gradient, const MuonStep& step));
WEFT_OP(void muon_update(Tensor weights, Tensor working_weights, ConstTensor direction, const MuonStep& step));

// Flat bf16 y = x / max(|x|, least), with the divisor rounded to bf16. The size is a multiple of kSumBlock, and
// i64 sum[1, kLimbs] is scratch memory. All CPUs give the same bits, and so do all GPUs.
WEFT_OP(void normalize(Tensor y, ConstTensor x, float least, Tensor sum));

// bf16 y[M, N], which overlaps no operand. The bits depend on DeviceInfo::matmuls, but not on the number of threads.
WEFT_OP(void matmul(Tensor y, const ScaledMatmul& terms));

// Flat fp32 sum += x, which is fp32 or bf16.
WEFT_OP(void add(Tensor sum, ConstTensor x));

// Flat bf16 y = x + addend, rounded stochastically. x is fp32 or bf16. The addend is bf16, and may be y or absent.
WEFT_OP(void round_stochastically(Tensor y, ConstTensor x, ConstTensor addend, RoundingKey key));

// Flat fp32 y = a * y + b * x. An element's result does not depend on its offset.
WEFT_OP(void scale_add(Tensor y, float a, ConstTensor x, float b));

// i64 sum[1, M] += round(scale * terms[k, M]) for each k, ties to even. A term that is not finite or passes the limit
// adds nothing, and makes i64 faults[1, 1] grow.
WEFT_OP(void add_fixed_point(Tensor sum, Tensor faults, ConstTensor terms, FixedPoint format));

// Flat fp32 y = the fp32 nearest to flat i64 x, times `scale`.
WEFT_OP(void from_fixed_point(Tensor y, ConstTensor x, float scale));

// y[R, C] = x[R, C]. Either the types are equal, or both are floating types and it rounds to nearest even.
WEFT_OP(void copy(Tensor y, ConstTensor x));

// Flat y = 0, in any type.
WEFT_OP(void zero(Tensor y));

#undef WEFT_OP
