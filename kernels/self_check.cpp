#include "kernels/self_check.hpp"

#include "kernels/exact_sum.hpp"
#include "kernels/samples.hpp"

namespace weft {
namespace {

constexpr int64_t kLength = 128;
constexpr int64_t kTokens = 2 * kLength;
constexpr int64_t kWidth = 128;
constexpr int64_t kFfnWidth = 256;
constexpr int64_t kVocabulary = 1029;  // odd, like GPT-2's
constexpr float kSoftCap = 5;          // low enough to bend the samples, as a model's own would not
constexpr float kZLoss = 0.02F;        // high enough to show in a gradient of 16 bits

using Results = std::vector<std::vector<double>>;

Workload workload_in(DType dtype) {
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
    std::vector<int32_t> ids(kRows * kBest);
    device_.download(ids.data(), top.ids);
    device_.synchronize();
    return {{ids.begin(), ids.end()}, samples_.read(top.log_probabilities)};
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

enum class Precision { working, fp32, bf16, exact };

struct Case {
  std::string op;
  std::function<Results(Trial&)> run;
  Precision precision = Precision::working;
  bool has_fast_path = false;
};

constexpr Trial::Matmul kResidual{.fused = {.has_residual = true}};
constexpr Trial::Matmul kRelu{.fused = {Activation::relu}};
constexpr Trial::Matmul kTanhGelu{.fused = {Activation::gelu_tanh}};
constexpr Trial::Matmul kSilu{.fused = {Activation::silu}};
constexpr Trial::Matmul kEverything{.fused = {.activation = Activation::gelu, .drops = true, .has_residual = true}};

const Case kCases[] = {
    {"linear, residual", [](Trial& t) { return t.linear(kResidual); }},
    {"linear, ReLU", [](Trial& t) { return t.linear(kRelu); }},
    {"linear, tanh GELU", [](Trial& t) { return t.linear(kTanhGelu); }},
    {"linear, SiLU", [](Trial& t) { return t.linear(kSilu); }},
    {"linear, GELU and dropout", [](Trial& t) { return t.linear(kEverything); }},
    {"linear, vocabulary", [](Trial& t) { return t.linear({kVocabulary}); }},
    {"input gradient, residual", [](Trial& t) { return t.linear_input_gradient(kResidual); }},
    {"input gradient, ReLU", [](Trial& t) { return t.linear_input_gradient(kRelu); }},
    {"input gradient, tanh GELU", [](Trial& t) { return t.linear_input_gradient(kTanhGelu); }},
    {"input gradient, SiLU", [](Trial& t) { return t.linear_input_gradient(kSilu); }},
    {"input gradient, GELU and dropout", [](Trial& t) { return t.linear_input_gradient(kEverything); }},
    {"input gradient, vocabulary", [](Trial& t) { return t.linear_input_gradient({kVocabulary}); }},
    {"weight gradient", [](Trial& t) { return t.linear_weight_gradient({kFfnWidth}); }},
    {"weight gradient, vocabulary", [](Trial& t) { return t.linear_weight_gradient({kVocabulary}); }},
    {"dropout", [](Trial& t) { return t.dropout(); }, Precision::exact},
    {"bias gradients", [](Trial& t) { return t.bias_gradients(); }},
    {"activation", [](Trial& t) { return t.activate(Activation::gelu); }, Precision::fp32},
    {"layer norm", [](Trial& t) { return t.layer_norm(67, 768); }},
    {"layer norm, wide", [](Trial& t) { return t.layer_norm(3, 8197); }},
    {"RMS norm", [](Trial& t) { return t.rms_norm(67, 576); }},
    {"RMS norm, 1 + gain", [](Trial& t) { return t.rms_norm(67, 576, true); }},
    {"head norm", [](Trial& t) { return t.head_norm(67, 128, true); }},
    {"rotation", [](Trial& t) { return t.rotate(kWidth / 2, kWidth / 2); }},
    {"rotation, partial", [](Trial& t) { return t.rotate(80, 20); }},
    {"SwiGLU", [](Trial& t) { return t.glu(kWidth, Activation::silu); }},
    {"GeGLU", [](Trial& t) { return t.glu(kWidth, Activation::gelu); }},
    {"GeGLU, tanh", [](Trial& t) { return t.glu(kWidth, Activation::gelu_tanh); }},
    {"soft cap", [](Trial& t) { return t.soft_cap(); }},
    {"top tokens", [](Trial& t) { return t.top_tokens(); }, Precision::fp32},
    {"top tokens, soft cap", [](Trial& t) { return t.top_tokens(kSoftCap); }, Precision::fp32},
    {"embedding", [](Trial& t) { return t.embed(); }},
    {"attention, full length", [](Trial& t) { return t.attention_at_full_length(); }},
    {"attention, heads of 20", [](Trial& t) { return t.attention(20, false); }},
    {"attention, heads of 64", [](Trial& t) { return t.attention(64, true); }},
    {"attention, heads of 128", [](Trial& t) { return t.attention(128, true); }},
    {"attention, heads of 256", [](Trial& t) { return t.attention(256, true); }},
    {"attention, window", [](Trial& t) { return t.local_attention(128, 0); }},
    {"attention, window and soft cap", [](Trial& t) { return t.local_attention(256, kSoftCap); }},
    {"cross entropy", [](Trial& t) { return t.cross_entropy(false); }, Precision::fp32},
    {"cross entropy, gradient", [](Trial& t) { return t.cross_entropy(true); }},
    {"cross entropy, soft cap", [](Trial& t) { return t.cross_entropy(false, kSoftCap); }, Precision::fp32},
    {"cross entropy, soft cap, gradient", [](Trial& t) { return t.cross_entropy(true, kSoftCap); }},
    {"sum of squares", [](Trial& t) { return t.sum_of_squares(); }, Precision::fp32},
    {"checksum", [](Trial& t) { return t.checksum(); }, Precision::exact},
    {"Adam", [](Trial& t) { return t.adam(); }, Precision::exact},
    {"Adam and sums in bf16", [](Trial& t) { return t.adam_in_bf16(); }, Precision::exact},
    {"Muon", [](Trial& t) { return t.muon(); }, Precision::exact},
    {"Newton-Schulz", [](Trial& t) { return t.newton_schulz(); }, Precision::bf16},
    {"add", [](Trial& t) { return t.add(); }, Precision::exact},
    {"fixed point", [](Trial& t) { return t.fixed_point(); }, Precision::exact},
    {"copy and zero", [](Trial& t) { return t.copy(); }, Precision::exact},
};

// With fewer values than this, a result may be all rounding error: a norm of one column, or attention to one key.
constexpr int64_t kSmallest = 16;

// A long dimension keeps its remainder, which decides between a kernel's aligned and unaligned paths.
int64_t shrunk(int64_t size, int64_t most) {
  return std::max(size < most ? size : most + size % 64, kSmallest);
}

// Few rows are enough, so the ops that work along a row keep its whole width, by which they choose their path. Copies
// come first, since all other cases rely on them.
std::vector<Case> cases_of(const OpShapes& run) {
  std::vector<Case> cases{{"copy and zero", &Trial::copy, Precision::exact}, {"embedding", &Trial::embed}};
  for (const OpShapes::Matmul& layer : run.matmuls) {
    const Trial::Matmul forward{shrunk(layer.out, 1024), layer.forward, shrunk(layer.in, 512), layer.has_bias};
    const Trial::Matmul backward{forward.out, layer.backward, forward.in, layer.has_bias};
    const auto add = [&](const char* pass, auto op, const Trial::Matmul& shape) {
      cases.push_back({layer.name + pass, [=](Trial& t) { return (t.*op)(shape); }, Precision::working, true});
    };
    add("", &Trial::linear, forward);
    add(", input gradient", &Trial::linear_input_gradient, backward);
    add(", weight gradient", &Trial::linear_weight_gradient, backward);
  }
  for (OpShapes::Attention shape : run.attentions) {
    const int64_t group = std::min<int64_t>(shape.heads / shape.kv_heads, 2);
    shape.kv_heads = std::min<int64_t>(shape.kv_heads, 2);
    shape.heads = group * shape.kv_heads;
    const int64_t length = std::clamp<int64_t>(run.length, kSmallest, 150);
    const std::vector<int64_t> queries{length, length / 3};
    const std::vector<int64_t> keys = shape.is_cross ? std::vector{length / 2, length} : queries;
    if (shape.window > 0) shape.window = std::clamp<int64_t>(shape.window, 2, length / 2);  // so that it hides keys
    shape.soft_cap = std::min(shape.soft_cap, kSoftCap);
    cases.push_back({shape.name, [=](Trial& t) { return t.attention(shape, queries, keys); }});
    if (shape.rotated > 0)
      cases.push_back({"rotation", [=](Trial& t) { return t.rotate(shape.head_dim, shape.rotated); }});
  }
  for (const OpShapes::Norm& norm : run.norms) {
    const auto op = norm.is_rms ? (norm.heads > 0 ? &Trial::head_norm : &Trial::rms_norm) : &Trial::layer_norm;
    const int64_t rows = std::clamp<int64_t>(run.tokens, 3, 67), cols = std::max(norm.width, kSmallest);
    cases.push_back({norm.name(), [=](Trial& t) { return (t.*op)(rows, cols, norm.adds_one); }});
  }
  if (run.glu_width > 0) {
    cases.push_back({run.glu_name(),
                     [width = shrunk(run.glu_width, 1024), gate = run.gate](Trial& t) { return t.glu(width, gate); }});
  }
  if (run.drops) cases.push_back({"dropout", &Trial::dropout, Precision::exact});
  if (std::ranges::any_of(run.matmuls, &OpShapes::Matmul::has_bias))
    cases.push_back({"bias gradients", &Trial::bias_gradients});
  if (run.activates_again) {
    const auto layer =
        std::ranges::find_if(run.matmuls, [](auto& one) { return one.forward.activation != Activation::none; });
    const Activation activation = layer == run.matmuls.end() ? Activation::gelu : layer->forward.activation;
    cases.push_back({"activation", [=](Trial& t) { return t.activate(activation); }, Precision::fp32});
  }
  const float cap = std::min(run.logits_soft_cap, kSoftCap);
  const auto classes = static_cast<int32_t>(shrunk(run.vocab_size, 1 << 18));
  cases.push_back({"cross entropy", [=](Trial& t) { return t.cross_entropy(false, cap, classes); }, Precision::fp32});
  cases.push_back({"cross entropy, gradient", [=](Trial& t) { return t.cross_entropy(true, cap, classes); }});
  if (run.searches) cases.push_back({"top tokens", [=](Trial& t) { return t.top_tokens(cap); }, Precision::fp32});
  cases.push_back({"sum of squares", &Trial::sum_of_squares, Precision::fp32});
  cases.push_back({"add", &Trial::add, Precision::exact});
  cases.push_back({"checksum", &Trial::checksum, Precision::exact});
  if (run.fixed_point) cases.push_back({"fixed point", &Trial::fixed_point, Precision::exact});
  if (run.state == DType::bf16) {
    cases.push_back({"Adam and sums in bf16", &Trial::adam_in_bf16, Precision::exact});
  } else if (run.has_adam) {
    cases.push_back({"Adam", &Trial::adam, Precision::exact});
  }
  if (run.has_muon && run.has_adam) cases.push_back({"Muon", &Trial::muon, Precision::exact});
  if (run.has_muon) cases.push_back({"Newton-Schulz", &Trial::newton_schulz, Precision::bf16});
  return cases;
}

OpCheck compare(Device& device, Device& reference, DType dtype, const Sizes& sizes, const Case& op) {
  const auto run_on = [&](Device& one) {
    Trial trial(one, dtype, sizes);
    return op.run(trial);
  };
  OpCheck check{.op = op.op, .has_fast_path = op.has_fast_path};
  if (op.precision != Precision::exact) {
    const DType fixed = op.precision == Precision::fp32 ? DType::f32 : DType::bf16;
    check.allowance = rounding_allowance(op.precision == Precision::working ? dtype : fixed);
  }
  const Results actual = run_on(device);
  const Results expected = run_on(reference);
  for (size_t i = 0; i < expected.size(); ++i) {
    check.disagreement = std::max(check.disagreement, disagreement(actual[i], expected[i]));
  }
  return check;
}

}  // namespace

std::vector<OpCheck> check_ops(Device& device, Device& reference, DType dtype) {
  device.reserve(workload_in(dtype));
  std::vector<OpCheck> checks;
  for (const Case& op : kCases) checks.push_back(compare(device, reference, dtype, {}, op));
  return checks;
}

std::vector<OpCheck> check_ops(Device& device, Device& reference, const OpShapes& shapes) {
  // A quarter of the tokens leaves room for the fp32 copies through which samples are written and read.
  const Sizes sizes{shrunk(shapes.tokens / 4, 192), shrunk(shapes.width, 128),
                    std::clamp<int64_t>(shapes.slice_size / 8, 1024, 10000) + 7};
  std::vector<OpCheck> checks;
  for (const Case& op : cases_of(shapes)) {
    try {
      checks.push_back(compare(device, reference, shapes.dtype, sizes, op));
    } catch (const Error& error) {
      checks.push_back({.op = op.op, .has_fast_path = op.has_fast_path, .error = error.what()});
    }
    if (!checks.back().passed()) break;
  }
  return checks;
}

}  // namespace weft
