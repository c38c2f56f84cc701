#pragma once

#include "kernels/exact_sum.hpp"
#include "kernels/expert_trials.hpp"
#include "kernels/samples.hpp"

// The self-check's runs of single ops. self_check.cpp chooses the cases, and compares two devices' results.
namespace weft::trials {

inline constexpr int64_t kLength = 128;
inline constexpr int64_t kTokens = 2 * kLength;
inline constexpr int64_t kWidth = 128;
inline constexpr int64_t kFfnWidth = 256;
inline constexpr int64_t kVocabulary = 1029;  // odd, like GPT-2's
inline constexpr float kSoftCap = 5;          // low enough to bend the samples, as a model's own would not
inline constexpr float kZLoss = 0.02F;        // high enough to show in a gradient of 16 bits

using Results = std::vector<std::vector<double>>;

inline Workload workload_in(DType dtype) {
  return {.dtype = dtype,
          .tokens = kTokens,
          .sequences = kTokens / kLength,
          .length = kLength,
          .width = kWidth,
          .ffn_width = kFfnWidth,
          .heads = 2,
          .kv_heads = 2,
          .head_dim = kWidth / 2,
          .vocab_size = kVocabulary,
          .logits_rows = kTokens};
}

// Of the cases that take no sizes of their own.
struct Sizes {
  int64_t tokens = kTokens;
  int64_t width = kWidth;
  int64_t flat = 10007;
};

// Runs one op on one device.
class Trial {
 public:
  Trial(Device& device, DType dtype, const Sizes& sizes)
      : device_(device),
        samples_(device),
        dtype_(dtype),
        tokens_(sizes.tokens),
        width_(sizes.width),
        flat_(sizes.flat) {}

  struct Matmul {
    int64_t out = kFfnWidth;
    OpShapes::Fused fused;
    int64_t in = kWidth;
    bool has_bias = true;
  };

  Results linear(const Matmul& shape) {
    const Tensor y = padded(tokens_, shape.out);
    const Epilogue epilogue = epilogue_for(y, shape.fused);
    const Tensor x = random(tokens_, shape.in);
    const LinearWeights weights{random(shape.out, shape.in, 0.25F), shape.has_bias ? random(1, shape.out) : Tensor{}};
    device_.linear(y, x, weights, epilogue);
    return epilogue.pre_activation.empty() ? read({y}) : read({y, epilogue.pre_activation});
  }

  Results linear_input_gradient(const Matmul& shape) {
    const Tensor dx = padded(tokens_, shape.in);
    const Epilogue epilogue = epilogue_for(dx, shape.fused);
    const Tensor dy = padded(tokens_, shape.out);
    device_.linear_input_gradient(dx, dy, random(shape.out, shape.in, 0.125F), epilogue);
    return read({dx});
  }

  // As in an update, the first call replaces the gradient and the next adds to it.
  Results linear_weight_gradient(const Matmul& shape) {
    LinearGradients gradients{floats(shape.out, shape.in), shape.has_bias ? floats(1, shape.out) : Tensor{}};
    const Tensor dy = padded(tokens_, shape.out), x = random(tokens_, shape.in);
    for (const Range rows : {Range{0, tokens_ / 2}, Range{tokens_ / 2, tokens_}}) {
      gradients.accumulation.overwrite = rows.begin == 0;
      device_.linear_weight_gradient(gradients, dy.row_range(rows.begin, rows.size()),
                                     x.row_range(rows.begin, rows.size()));
    }
    return shape.has_bias ? read({gradients.matrix, gradients.bias}) : read({gradients.matrix});
  }

  Results dropout() {
    const Tensor x = random(tokens_, width_ + 3);
    device_.dropout(x, x, samples_.dropout(0.3F, tokens_));
    return read({x});
  }

  Results bias_gradients() {
    const Tensor dy = random(tokens_, width_ + 3), dropped = floats(1, dy.cols), plain = floats(1, dy.cols);
    device_.dropout_backward({}, {plain, {.overwrite = true, .deferred = true}}, dy, {});
    device_.dropout_backward(dy, {dropped, {.deferred = true}}, dy, samples_.dropout(0.3F, tokens_));
    device_.finish_sums();
    return read({dy, dropped, plain});
  }

  Results activate(Activation activation) {
    const Tensor y = floats(tokens_ / 2, width_);
    device_.activate(y, floats(y.rows, width_), activation, samples_.dropout(0.3F, y.rows));
    return read({y});
  }

  Results layer_norm(int64_t rows, int64_t cols, bool adds_one = false) {
    const Tensor x = random(rows, cols, 3), y = samples_.like(x), stats = floats(rows, 2);
    const Tensor dy = random(rows, cols), dx = random(rows, cols);
    const NormWeights weights{.gain = random(1, cols), .bias = random(1, cols), .adds_one = adds_one};
    const NormGradients gradients{floats(1, cols), floats(1, cols), floats(1, cols)};
    device_.layer_norm(y, stats, x, weights);
    device_.layer_norm_backward(dx, gradients, dy, x, stats, weights, dx);
    device_.layer_norm_backward(dy, {gradients.gain, gradients.bias}, dy, x, stats, weights, {});
    return read({y, stats, dx, dy, gradients.gain, gradients.bias, gradients.branch_bias});
  }

  Results rms_norm(int64_t rows, int64_t cols, bool adds_one = false) {
    const Tensor x = random(rows, cols, 3), y = samples_.like(x), stats = floats(x.rows, 2);
    const Tensor dx = random(x.rows, x.cols), gain = random(1, x.cols), gain_gradient = floats(1, x.cols);
    const NormWeights weights{.gain = gain, .adds_one = adds_one};
    device_.rms_norm(y, stats, x, weights);
    device_.rms_norm_backward(dx, {gain_gradient}, dx, x, stats, weights, {});
    return read({y, stats, dx, gain_gradient});
  }

  Results head_norm(int64_t rows, int64_t head_dim, bool adds_one) {
    const Tensor x = random(rows, 4 * head_dim, 3).col_range(head_dim, 3 * head_dim), y = samples_.like(x);
    const Tensor dx = random(x.rows, x.cols), gain_gradient = floats(1, head_dim);
    const NormWeights weights{.gain = random(1, head_dim), .adds_one = adds_one};
    device_.head_norm(y, x, weights);
    device_.head_norm_backward(dx, {gain_gradient}, dx, x, weights);
    return read({y, dx, gain_gradient});
  }

  Results rotate(int64_t head_dim, int64_t rotated) {
    const Tensor x = random(tokens_, 2 * head_dim), dx = random(x.rows, x.cols), table = floats(tokens_, rotated);
    const Tensor positions = samples_.integers(samples_.random_ids(tokens_, tokens_));
    device_.rotate(x, {table, positions, false, head_dim});
    device_.rotate(dx, {table, positions, true, head_dim});
    return read({x, dx});
  }

  Results glu(int64_t width, Activation activation) {
    const Tensor x = random(tokens_ / 2, 2 * width, 6), dx = samples_.like(x), y = random(x.rows, width);
    device_.glu_backward(dx, y, x, activation);
    device_.glu(y, x, activation);
    return read({y, dx});
  }

  Results soft_cap() {
    const Tensor x = padded(3, kVocabulary, 12);
    device_.soft_cap(x, kSoftCap);
    return read({x});
  }

  Results top_tokens(float soft_cap = 0) {
    constexpr int64_t kRows = 3;
    constexpr int64_t kBest = 13;
    const TopTokens top{samples_.zeros(DType::i32, kRows, kBest), floats(kRows, kBest + 1), soft_cap};
    device_.top_tokens(top, padded(kRows, 8 * kVocabulary, 12), 0.7F, 2);
    return read({top.ids, top.log_probabilities});
  }

  Results embed() {
    constexpr int64_t kRows = 20;
    const Scatter scatter = samples_.scatter(samples_.random_ids(tokens_, kRows));
    const Lookup tokens{random(kRows, width_), scatter.ids, 3};
    const Lookup positions{floats(tokens_, width_), samples_.integers(samples_.random_ids(tokens_, tokens_))};
    const Tensor y = random(tokens_, width_), dy = random(tokens_, width_), gradient = floats(kRows, width_);
    device_.embed(y, tokens, positions, samples_.dropout(0.1F, tokens_));
    device_.embed_backward(gradient, dy, {scatter.ids, scatter.order, 3, 1});
    return read({y, gradient});
  }

  Results attention_at_full_length() { return attend(samples_.self_attention(workload_in(dtype_))); }

  Results attention(int64_t head_dim, bool causal) {
    return attention({.heads = 2, .kv_heads = 1, .head_dim = head_dim, .causal = causal, .drops = true}, {70, 1, 19},
                     {75, 33, 19});
  }

  Results local_attention(int64_t head_dim, float soft_cap) {
    return attention(
        {.heads = 2, .kv_heads = 1, .head_dim = head_dim, .window = 37, .soft_cap = soft_cap, .scale = 0.1F}, {90, 1},
        {95, 70});
  }

  Results attention(const OpShapes::Attention& shape, const std::vector<int64_t>& query_lengths,
                    const std::vector<int64_t>& key_lengths) {
    const Sequences queries = samples_.sequences(query_lengths);
    const Sequences keys = samples_.sequences(key_lengths);
    const int64_t query_rows = queries.host_offsets.back();
    const int64_t key_rows = keys.host_offsets.back();
    return attend({.q = random(query_rows, shape.heads * shape.head_dim, 2),
                   .k = random(key_rows, shape.kv_heads * shape.head_dim, 2),
                   .v = random(key_rows, shape.kv_heads * shape.head_dim),
                   .queries = queries,
                   .keys = keys,
                   .heads = shape.heads,
                   .kv_heads = shape.kv_heads,
                   .causal = shape.causal,
                   .dropout = shape.drops ? samples_.dropout(0.1F, query_rows) : Dropout{},
                   .window = shape.window,
                   .soft_cap = shape.soft_cap,
                   .scale = shape.scale});
  }

  Results cross_entropy(bool want_gradient, float soft_cap = 0, int32_t classes = 50257) {
    const Tensor logits = padded(3, classes, 12);
    const Tensor sums = samples_.zeros(DType::i64, 3, ExactSum::kLimbs);
    const Tensor targets = samples_.integers({classes / 2, classes / 3 * 2, classes - 1});
    device_.cross_entropy(sums, logits, {targets, 0.1F, want_gradient, 64, soft_cap, kZLoss});
    if (!want_gradient)
      return {{value_of(sums.row_range(0, 1)), value_of(sums.row_range(1, 1))}, {value_of(sums.row_range(2, 1))}};
    // The targets' gradients would hide any error in the others, which are thousands of times smaller.
    return read({logits, logits.col_range(0, classes / 2)});
  }

  Results sum_of_squares() {
    const Tensor sum = samples_.zeros(DType::i64, 1, ExactSum::kLimbs);
    device_.sum_of_squares(sum, floats(1, flat_ / 33 * kSumBlock));
    device_.sum_of_squares(sum, samples_.random(DType::bf16, 1, flat_ / 33 * kSumBlock));
    return {{value_of(sum)}};
  }

  Results adam() {
    const Tensor weights = floats(1, flat_), gradient = floats(1, flat_);
    const AdamState state{weights, samples_.like(weights), samples_.like(weights),
                          dtype_ == DType::f32 ? Tensor{} : random(1, flat_)};
    const StateChecksums checksums{samples_.zeros(DType::i64, StateChecksums::kArrays, 2), 5};
    for (const float scale : {0.5F, -0.3F}) {
      device_.adam(state, gradient,
                   {.gradient_scale = scale, .decay = 0.999F, .step_size = 0.01F, .checksums = checksums});
    }
    return read({checksums.sums, weights, state.first_moment, state.second_moment,
                 dtype_ == DType::f32 ? weights : state.working_weights});
  }

  Results adam_in_bf16() {
    const Tensor weights = samples_.random(DType::bf16, 1, flat_), gradient = samples_.like(weights);
    const AdamState state{weights, samples_.like(weights), samples_.like(weights),
                          dtype_ == DType::bf16 ? Tensor{} : random(1, flat_)};
    for (const uint32_t update : {1, 2}) {
      device_.round_stochastically(gradient, floats(1, flat_), gradient, {update});
      device_.adam(state, gradient, {.decay = 0.999F, .step_size = 0.01F, .rounding = {~update}});
    }
    device_.adam(state, floats(1, flat_), {.step_size = 0.01F, .rounding = {3}});
    return read({gradient, weights, state.first_moment, state.second_moment,
                 dtype_ == DType::bf16 ? weights : state.working_weights});
  }

  Results muon() {
    Results results;
    for (const DType state : {DType::f32, DType::bf16}) {
      const Tensor weights = samples_.random(state, 1, flat_), momentum = samples_.random(state, 1, flat_);
      const Tensor direction = samples_.zeros(DType::bf16, 1, flat_), working = random(1, flat_);
      const MuonStep step{.gradient_scale = 0.3F, .decay = 0.999F, .step_size = 0.01F, .rounding = {5}};
      device_.muon_direction(direction, momentum, samples_.random(state, 1, flat_), step);
      device_.muon_update(weights, working, direction, step);
      std::ranges::move(read({direction, momentum, weights, working}), std::back_inserter(results));
    }
    return results;
  }

  // The matmuls of a step, for a wide matrix and for a tall one.
  Results newton_schulz() {
    constexpr int64_t kRows = 32, kCols = 48;
    const Tensor x = samples_.random(DType::bf16, kRows, kCols), unit = samples_.like(x), next = samples_.like(x);
    const Tensor wide = samples_.zeros(DType::bf16, kRows, kRows), tall = samples_.zeros(DType::bf16, kCols, kCols);
    device_.normalize(unit.flat({0, x.size()}), x.flat({0, x.size()}), 0,
                      samples_.zeros(DType::i64, 1, ExactSum::kLimbs));
    device_.matmul(wide, {.left = x, .right = x, .right_transposed = true, .symmetric = true});
    device_.matmul(tall, {.left = x, .left_transposed = true, .right = x, .symmetric = true});
    device_.matmul(next, {.left = wide, .right = x, .alpha = 0.1F, .addend = x, .beta = -3});
    return read({unit, wide, tall, next});
  }

  Results add() {
    const Tensor sum = floats(1, flat_);
    device_.add(sum, floats(1, flat_));
    device_.add(sum, samples_.random(DType::bf16, 1, flat_));
    device_.scale_add(sum, 0.9F, floats(1, flat_), -0.3F);
    return read({sum});
  }

  Results fixed_point() {
    const Tensor sum = samples_.zeros(DType::i64, 1, flat_), faults = samples_.zeros(DType::i64, 1, 1);
    const Tensor y = floats(1, flat_);
    device_.add_fixed_point(sum, faults, floats(3, flat_), {0x1p20F, 0x1p20F});
    device_.from_fixed_point(y, sum, 0.3F);
    return read({sum, faults, y});
  }

  Results checksum() {
    const Tensor sum = samples_.zeros(DType::i64, 1, 1);
    device_.checksum(sum, floats(1, flat_), 0);
    device_.checksum(sum, random(1, flat_), flat_);
    return read({sum});
  }

  Results copy() {
    const Tensor y = random(tokens_, width_);
    device_.copy(y.col_range(1, width_ - 4), floats(tokens_, width_ - 4));
    device_.zero(y.flat({5, 2 * width_ + 1}));
    return read({y});
  }

  ExpertTrial experts(const OpShapes::Experts& shape) { return {samples_, dtype_, tokens_ / 4 + 3, shape}; }

 private:
  Tensor random(int64_t rows, int64_t cols, float bound = 1) { return samples_.random(dtype_, rows, cols, bound); }
  Tensor floats(int64_t rows, int64_t cols) { return samples_.random(DType::f32, rows, cols); }
  Tensor padded(int64_t rows, int64_t cols, float bound = 1) {
    return random(rows, round_up(cols, 64), bound).col_range(0, cols);
  }

  Epilogue epilogue_for(Tensor result, const OpShapes::Fused& fused) {
    Epilogue epilogue{fused.activation};
    if (fused.activation != Activation::none) epilogue.pre_activation = random(result.rows, result.cols, 3);
    if (fused.drops) epilogue.dropout = samples_.dropout(0.2F, result.rows);
    if (fused.has_residual) epilogue.residual = fused.in_place ? result : random(result.rows, result.cols);
    return epilogue;
  }

  Results attend(const AttentionInputs& inputs) {
    const Tensor y = samples_.like(inputs.q), dy = random(y.rows, y.cols), stats = floats(y.rows, inputs.heads);
    const AttentionGradients gradients{samples_.like(inputs.q), samples_.like(inputs.k), samples_.like(inputs.v)};
    device_.attention(y, stats, inputs);
    device_.attention_backward(gradients, dy, y, stats, inputs);
    return read({y, gradients.q, gradients.k, gradients.v});
  }

  Results read(std::initializer_list<Tensor> tensors) {
    Results results;
    for (const Tensor& tensor : tensors) results.push_back(samples_.read(tensor));
    return results;
  }

  double value_of(ConstTensor limbs) {
    ExactSum sum;
    device_.download(sum.limbs.data(), limbs);
    device_.synchronize();
    return sum.value();
  }

  Device& device_;
  Samples samples_;
  DType dtype_;
  int64_t tokens_;
  int64_t width_;
  int64_t flat_;
};

}  // namespace weft::trials
