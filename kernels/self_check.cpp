#include "kernels/self_check.hpp"

#include "kernels/op_trials.hpp"

namespace weft {
namespace {

using namespace trials;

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
constexpr OpShapes::Experts kFewExperts{8, 2, 72, true};
constexpr OpShapes::Experts kManyExperts{70, 8, 300};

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
    {"routing", [](Trial& t) { return t.experts(kManyExperts).route(); }, Precision::fp32},
    {"routing, renormalised", [](Trial& t) { return t.experts(kFewExperts).route(); }, Precision::fp32},
    {"routing, gradient", [](Trial& t) { return t.experts(kManyExperts).route_backward(); }},
    {"routing, renormalised, gradient", [](Trial& t) { return t.experts(kFewExperts).route_backward(); }},
    {"linear and gradients, grouped", [](Trial& t) { return t.experts(kFewExperts).grouped_matmuls(); }},
    {"experts' gate, gradient", [](Trial& t) { return t.experts(kManyExperts).weighted_glu_backward(); }},
    {"sum of experts", [](Trial& t) { return t.experts(kFewExperts).combine(); }},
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
  for (OpShapes::Experts shape : run.experts) {
    shape.width = shrunk(shape.width, 128);
    cases.push_back({"routing", [=](Trial& t) { return t.experts(shape).route(); }, Precision::fp32});
    // With one expert the gradient is zero but for rounding.
    if (shape.count > 1)
      cases.push_back({"routing, gradient", [=](Trial& t) { return t.experts(shape).route_backward(); }});
    cases.push_back({"experts' gate, gradient", [=](Trial& t) { return t.experts(shape).weighted_glu_backward(); }});
    cases.push_back({"sum of experts", [=](Trial& t) { return t.experts(shape).combine(); }});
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
