// The list itself. Keys are part of the checkpoint's format, so none may be renamed.

#include "model/fields.hpp"

#include <nlohmann/json.hpp>

#include "core/limits.hpp"
#include "core/text.hpp"

namespace weft {
namespace {

using namespace limits;

// Shows the visitor each member as a Value, and takes back what it leaves there.
struct List {
  const std::function<void(const Field&, Value&)>& visit;
  std::string scope;

  template <class T>
  void operator()(T& member, Field field) const {
    using Stored = std::conditional_t<std::is_integral_v<T> && !std::is_same_v<T, bool>, int64_t, T>;
    const Value before = Stored{member};
    Value value = before;
    field.scope = scope;
    visit(field, value);
    if (value == before) return;
    field.check(value);
    member = static_cast<T>(std::get<Stored>(value));
  }

  template <class Enum>
  void operator()(Enum& member, const Names<Enum>& names, Field field) const {
    for (const auto& [spelling, value] : names.spellings)
      field.choices.spellings.emplace_back(spelling, names.of(value));
    std::string name = names.of(member);
    (*this)(name, std::move(field));
    member = *names.find(name);
  }

  // A member that follows another unless it is set.
  void operator()(std::optional<bool>& member, bool otherwise, Field field) const {
    bool value = member.value_or(otherwise);
    (*this)(value, std::move(field));
    member = value == otherwise ? std::nullopt : std::optional(value);
  }

  // As the text of a JSON list.
  void operator()(std::vector<double>& member, const Field& field) const {
    const std::string before = nlohmann::json(member).dump();
    std::string text = before;
    (*this)(text, field);
    if (text != before) nlohmann::json::parse(text).get_to(member);
    for (const double number : member) field.check(number);
  }

  // As one text, with commas between them.
  void operator()(std::vector<std::string>& member, const Field& field) const {
    std::string text = join(member, ",");
    (*this)(text, field);
    member = text.empty() ? std::vector<std::string>{} : split(text, ',');
  }

  void dropout(float& member, const char* key, const char* help, const char* alias = nullptr) const {
    double rate = as_written(member);
    (*this)(rate, {key, 0, 1 - 1e-6, help, {}, alias, false, true});
    member = static_cast<float>(rate);
  }
};

// How the keys and flags of a stack begin.
struct Side {
  std::string name;
  std::string word;

  std::string flag(const char* rest) const { return fmt::format("--{}-{}", name, rest); }
  bool decodes() const { return name == "decoder"; }
  const char* if_decoder(const char* help) const { return decodes() ? help : nullptr; }
};

Field tunable(Field field, const char* own_flag = nullptr) {
  field.tunable = true;
  field.own_flag = own_flag;
  return field;
}

// Each scaling has only the fields that it reads.
void list_rotary(const List& field, Rotary& rotary) {
  field(rotary.fraction, {"rotary fraction", 0, 1});
  field(rotary.is_local, {"local rotary base"});
  if (rotary.is_local) {
    return field(rotary.theta, tunable({"--rope-local-theta", 1, 1e15, "gemma3: the base in layers with a window."}));
  }
  field(rotary.theta, tunable({"--rope-theta", 1, 1e15, "The base of the rotary positions."}));
  field(rotary.scaling, scaling_names(),
        tunable({.key = "--rope-scaling", .help = "How rotary positions (RoPE) are scaled for longer samples."}));
  if (rotary.scaling == RotaryScaling::none) return;
  field(rotary.factor, tunable({"rotary factor", 1, 1e9, "The factor of --rope-scaling."}, "rope-factor"));
  if (rotary.scaling == RotaryScaling::linear) return;
  field(rotary.original_positions,
        tunable({"rotary original positions", 1, kSequenceTokens,
                 "The context length before --rope-scaling. By default the pretrained model's, or 8192."},
                "rope-original-positions"));
  if (rotary.scaling == RotaryScaling::llama3) {
    field(rotary.low_frequency_factor, {"rotary low frequency factor", 1e-9, 1e9});
    return field(rotary.high_frequency_factor, {"rotary high frequency factor", 1e-9, 1e9});
  }
  field(rotary.amplitude, {"rotary amplitude", 0, 1e9});
  if (rotary.scaling == RotaryScaling::yarn) {
    field(rotary.beta_slow, {"rotary slow beta", 1e-9, 1e9});
    field(rotary.beta_fast, {"rotary fast beta", 1e-9, 1e9});
    return field(rotary.truncates, {"rotary ramp truncated"});
  }
  field(rotary.short_factors, {"rotary short factors", 1e-9, 1e9});
  field(rotary.long_factors, {"rotary long factors", 1e-9, 1e9});
}

// A dense block has only the count, and no flag reaches it.
void list_experts(const List& field, ExpertsSpec& experts) {
  const char* help = experts.present() ? "The experts in a block of a mixture." : nullptr;
  field(experts.count, {.key = "experts", .most = kExperts, .help = help, .own_flag = "experts"});
  if (!experts.present()) return;
  field(experts.active, {"--active-experts", 1, kExperts, "The experts that each token goes to."});
  field(experts.renormalises, {"renormalised expert weights"});
}

void list_block(const List& field, BlockSpec& block, const Side& side, Positions positions) {
  field(block.pre_norm,
        {.key = side.flag("normalize-before"),
         .help = side.decodes()
                     ? "Pre-norm in the decoder, for an arch that is post-norm, such as transformer_lm or transformer."
                     : "Pre-norm in the encoder."});
  field(block.biases, {"biases"});
  field(block.attention_output_bias, block.biases, {"attention output bias"});
  field(block.mlp_biases, block.biases, {"MLP biases"});
  field(
      block.norms,
      Names<BranchNorms>{{{"input", BranchNorms::input}, {"output", BranchNorms::output}, {"both", BranchNorms::both}}},
      {"branch norms"});
  field(block.parallel, {"parallel branches"});

  AttentionSpec& attention = block.attention;
  field(attention.heads, {side.flag("attention-heads"), 1, kWidth, "Attention heads."});
  field(attention.kv_heads,
        {side.flag("kv-heads"), 1, kWidth, side.if_decoder("Key and value heads, for grouped-query attention.")});
  field(attention.head_dim,
        {.key = side.word + "head width",
         .least = 1,
         .most = kWidth,
         .help = side.if_decoder("A head's width. In most archs it is the model's width over the heads."),
         .own_flag = "decoder-head-dim"});
  const char* window =
      attention.window > 0 ? "The width of sliding-window attention, in the layers that have it." : nullptr;
  field(attention.window, tunable({"sliding window", 0, INT32_MAX, window}, "sliding-window"));
  field(attention.norm,
        Names<QueryKeyNorm>{{{"none", QueryKeyNorm::none},
                             {"each head", QueryKeyNorm::each_head},
                             {"all heads", QueryKeyNorm::all_heads}}},
        {"query and key norm"});
  field(attention.score_divisor, {"score divisor", 0, 1e9});
  field(attention.soft_cap, {"attention soft cap", 0, 1e9});
  field.dropout(attention.dropout, "--attention-dropout", "Dropout on attention's probabilities.");
  if (positions == Positions::rotary) list_rotary(field, attention.rotary);

  MlpSpec& mlp = block.mlp;
  field(mlp.width, {side.flag("ffn-embed-dim"), 1, kInnerWidth,
                    side.decodes() ? "The MLP's width, or each expert's." : "The encoder's MLP width."});
  field(mlp.activation, activation_names(),
        {.key = "--activation-fn",
         .help = "The MLP's activation function. gelu_accurate is the tanh form.",
         .fixed = !mlp.gated});
  field(mlp.gated, {"gated"});
  field(mlp.gate,
        Names<Activation>{
            {{"silu", Activation::silu}, {"gelu", Activation::gelu}, {"gelu_accurate", Activation::gelu_tanh}}},
        {"gate"});
  field.dropout(mlp.dropout, "--activation-dropout", "Dropout after the MLP's activation function.", "relu-dropout");
  list_experts(field, block.experts);
}

void list_embedding(const List& field, EmbeddingSpec& embedding, const Side& side) {
  field(embedding.width, {side.flag("input-dim"), 1, kWidth, side.if_decoder("The width of the token embeddings.")});
  field(embedding.positions,
        Names<Positions>{{{"none", Positions::none},
                          {"sinusoidal", Positions::sinusoidal},
                          {"learned", Positions::learned},
                          {"rotary", Positions::rotary},
                          {"marian", Positions::marian}}},
        {.key = side.word + "positions",
         .switches = {{side.name + "-learned-pos", "learned", "Learned positions, not sinusoids."},
                      {"no-token-positional-embeddings", "none", "No positions at all."}}});
  field(embedding.first_position, {"first position", 0, 1024});
  field(embedding.scaled,
        {.key = "scaled embeddings",
         .switches = {{"no-scale-embedding", false, "Do not multiply embeddings by the root of the width."}}});
  field(embedding.norm, {.key = "--layernorm-embedding", .help = "A norm after the embeddings."});
}

// More blocks continue the shortest pattern that the present ones repeat.
void resize(std::vector<BlockSpec>& blocks, size_t count) {
  if (count <= blocks.size()) return blocks.resize(count);
  std::ptrdiff_t period = 1;
  while (!std::equal(blocks.begin() + period, blocks.end(), blocks.begin())) ++period;
  while (blocks.size() < count) blocks.push_back(*(blocks.end() - period));
}

void list_stack(const List& model, StackSpec& stack, const Side& side) {
  const List field{model.visit, side.name};
  Vocabulary& vocabulary = stack.vocabulary;
  field(vocabulary.size, {side.word + "vocabulary size", 2, kVocabulary});
  const auto last_id = static_cast<double>(vocabulary.size - 1);
  field(vocabulary.eos_id, {side.word + "end-of-text id", 0, last_id});
  field(vocabulary.pad_id, {side.word + "padding id", -1, last_id});
  field(stack.width,
        {side.flag("embed-dim"), 1, kWidth, side.decodes() ? "The model's width." : "The encoder's width."});
  list_embedding(field, stack.embedding, side);

  field(stack.embedding.frozen_id, {.key = side.word + "frozen id", .least = -1, .most = last_id, .fixed = false});

  int64_t layers = std::ssize(stack.blocks);
  field(layers, {side.flag("layers"), 1, kLayers, side.decodes() ? "The decoder's layers." : "The encoder's layers."});
  resize(stack.blocks, layers);
  for (int64_t layer = 0; layer < layers; ++layer) {
    list_block({field.visit, fmt::format("{}.layers.{}", side.name, layer)}, stack.blocks[layer], side,
               stack.embedding.positions);
  }
  if (stack.experts() > 0) {
    field(stack.balance_loss, {.key = "--balance-loss",
                               .most = 1e3,
                               .help = "The weight of the auxiliary loss that balances the experts' load.",
                               .fixed = false,
                               .for_training = true});
    field(stack.balance_over, Names<BalanceOver>{{{"block", BalanceOver::block}, {"model", BalanceOver::model}}},
          {.key = "--balance-over",
           .help = "Balance the experts in each block, or pooled over the model as transformers does.",
           .fixed = false,
           .for_training = true});
  }

  field(stack.norm.kind, Names<NormKind>{{{"layer", NormKind::layer}, {"rms", NormKind::rms}}}, {"norm"});
  field(stack.norm.epsilon, {"norm epsilon", 0, 1});
  field(stack.norm.adds_one, {"norms add one"});
  Field final_norm{side.word + "final norm"};
  if (side.decodes())
    final_norm.switches = {{"no-decoder-final-norm", false, "No norm after the last pre-norm block."}};
  field(stack.final_norm, final_norm);
  const char* dropout = "Dropout after the embeddings and each sublayer.";
  field.dropout(stack.dropout, "--dropout", dropout);
  List{field.visit, side.name + ".embed_tokens"}.dropout(stack.embedding.dropout, "--dropout", dropout);
}

// Only a learned table has a size.
void list_length(const List& field, StackSpec& stack, const char* key, const char* help, const char* note = "") {
  field(stack.max_positions, {.key = key,
                              .least = 1,
                              .most = kSequenceTokens,
                              .help = help,
                              .fixed = stack.embedding.positions == Positions::learned,
                              .note = note});
}

// These flags have no help here, since their values are not simply those of the fields.
void list_tuning(const List& field, Tuning& tuning) {
  field(tuning.frozen, {"--freeze"});
  field(tuning.rank, {"--lora-rank", 0, kWidth});
  if (!tuning.has_adapter()) return;
  field(tuning.alpha, {"--lora-alpha", 1e-9, 1e9});
  double dropout = as_written(tuning.dropout);
  field(dropout, {.key = "--lora-dropout", .most = 1 - 1e-6, .fixed = false});
  tuning.dropout = static_cast<float>(dropout);
  field(tuning.targets, {"--lora-targets"});
  field(tuning.fuses_attention, {"one adapter for q, k and v"});
  field(tuning.fuses_mlp, {"one adapter for gate and up"});
}

}  // namespace

void edit_fields(ModelSpec& spec, const std::function<void(const Field&, Value&)>& visit) {
  const List field{visit};
  field(spec.family, {"family"});
  list_stack(field, spec.decoder, {"decoder"});
  list_length(field, spec.decoder, "--max-target-positions",
              "The longest sample. By default the model's own, raised to --tokens-per-sample.",
              spec.encoder ? "" : " (by default --tokens-per-sample)");
  field(spec.head.width, {"--decoder-output-dim", 1, kWidth, "The vocabulary projection's width."});
  field(spec.head.tied,
        {.key = "--share-decoder-input-output-embed", .help = "Tie the decoder's input and output embeddings."});
  field(spec.head.soft_cap, {"logit soft cap", 0, 1e9});
  list_tuning(field, spec.tuning);

  bool has_encoder = spec.encoder.has_value();
  field(has_encoder, {"encoder"});
  if (!has_encoder) return spec.encoder.reset();
  if (!spec.encoder) spec.encoder = spec.decoder;
  list_stack(field, *spec.encoder, {"encoder", "source "});
  list_length(field, *spec.encoder, "--max-source-positions", "The longest source. By default 1024.");
  field(spec.start_id, {"decoder start id", -1, static_cast<double>(spec.decoder.vocabulary.size - 1)});
  field(spec.head.bias, {"logits bias"});
  field(spec.shared_embeddings,
        {.key = "--share-all-embeddings", .help = "Tie the source, target and output embeddings."});
}

void for_each_possible_field(const std::function<void(const Field&, const Value&)>& visit) {
  const StackSpec stack{.embedding = {.positions = Positions::rotary},
                        .blocks = {{.attention = {.rotary = {.scaling = RotaryScaling::yarn}}},
                                   {.attention = {.rotary = {.is_local = true}, .window = 1}, .experts = {1}}}};
  for_each_field({.decoder = stack, .encoder = stack}, visit);
}

Names<RotaryScaling> scaling_names() {
  return {{{"none", RotaryScaling::none},
           {"linear", RotaryScaling::linear},
           {"llama3", RotaryScaling::llama3},
           {"yarn", RotaryScaling::yarn},
           {"longrope", RotaryScaling::longrope}}};
}

Names<Activation> activation_names() {
  return {{{"relu", Activation::relu},
           {"gelu", Activation::gelu},
           {"gelu_accurate", Activation::gelu_tanh},
           {"gelu_fast", Activation::gelu_tanh},
           {"silu", Activation::silu},
           {"swish", Activation::silu}}};
}

}  // namespace weft
