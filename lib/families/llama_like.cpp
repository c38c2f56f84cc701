#include "families/llama_like.hpp"

#include <algorithm>

#include "core/limits.hpp"

namespace weft {
namespace {

using Json = nlohmann::json;

constexpr const char* kSliding = "sliding_attention";
constexpr const char* kFull = "full_attention";

Names<Activation> gates() {
  return {{{"silu", Activation::silu},
           {"swish", Activation::silu},
           {"gelu", Activation::gelu},
           {"gelu_pytorch_tanh", Activation::gelu_tanh},
           {"gelu_new", Activation::gelu_tanh}}};
}

}  // namespace

ModelSpec llama_like_arch(const std::string& name, const LlamaSizes& sizes, BlockSpec block) {
  block.attention.kv_heads = sizes.kv_heads;
  block.attention.head_dim = sizes.head_dim;
  block.attention.rotary.theta = sizes.theta;
  block.mlp.gated = true;
  const StackSpec decoder{
      .embedding = {.positions = Positions::rotary}, .blocks = {block}, .norm = {NormKind::rms, sizes.epsilon}};
  return {name, name, sized(decoder, sizes.layers, sizes.width, sizes.heads, sizes.mlp_width), {.tied = sizes.tied}};
}

Initializer llama_like_initializer(const ModelSpec& spec, const Parameter& parameter) {
  if (parameter.role == Role::norm && spec.decoder.norm.adds_one) return Initializer::constant(0);
  return Initializer::usual(parameter, parameter.role == Role::position_table ? 0.01 : 0.02);
}

void read_llama_like(ModelSpec& spec, const ConfigKeys& keys, const LlamaDefaults& defaults) {
  const LlamaSizes& usual = defaults.sizes;
  StackSpec& stack = spec.decoder;
  stack.width = keys.integer("hidden_size", usual.width, 1, limits::kWidth);
  stack.max_positions = keys.integer("max_position_embeddings", defaults.max_positions, 1, limits::kSequenceTokens);
  stack.norm.epsilon = keys.real("rms_norm_eps", usual.epsilon, 0, 1);
  spec.head.tied = keys.flag("tie_word_embeddings", usual.tied);

  BlockSpec block = stack.blocks.front();
  AttentionSpec& attention = block.attention;
  attention.heads = keys.integer("num_attention_heads", usual.heads, 1, limits::kWidth);
  const char* kv_key = "num_key_value_heads";
  const bool one_for_each = usual.kv_heads == 0 || keys.is_null(kv_key);
  attention.kv_heads = keys.integer(kv_key, one_for_each ? attention.heads : usual.kv_heads, 1, attention.heads);
  if (attention.heads % attention.kv_heads != 0) keys.refuse(kv_key, "must divide num_attention_heads");
  attention.head_dim =
      keys.integer("head_dim", usual.head_dim > 0 ? usual.head_dim : stack.width / attention.heads, 2, kMaxHeadDim);
  if (attention.head_dim % 2 != 0) keys.refuse("head_dim", "must be even");
  attention.window = 0;
  attention.dropout = keys.rate("attention_dropout", 0);
  block.mlp.width = keys.integer("intermediate_size", usual.mlp_width, 1, limits::kInnerWidth);
  const std::optional<Activation> gate = gates().find(keys.word(defaults.activation_key, gates().of(block.mlp.gate)));
  if (!gate) keys.refuse(defaults.activation_key, "Weft has only " + gates().list());
  block.mlp.gate = *gate;
  stack.blocks.assign(keys.integer("num_hidden_layers", usual.layers, 1, limits::kLayers), block);
}

Json write_llama_like(const ModelSpec& spec, const char* activation_key) {
  const StackSpec& stack = spec.decoder;
  const BlockSpec& block = stack.blocks.front();
  Json config = write_rotary(block.attention.rotary);
  config.update({{"num_hidden_layers", stack.blocks.size()},
                 {"hidden_size", stack.width},
                 {"intermediate_size", block.mlp.width},
                 {"num_attention_heads", block.attention.heads},
                 {"num_key_value_heads", block.attention.kv_heads},
                 {"head_dim", block.attention.head_dim},
                 {"max_position_embeddings", stack.max_positions},
                 {activation_key, gates().of(block.mlp.gate)},
                 {"rms_norm_eps", stack.norm.epsilon},
                 {"attention_dropout", as_written(block.attention.dropout)}});
  return config;
}

void read_rotary(StackSpec& stack, const ConfigKeys& keys, const RotaryDefaults& defaults) {
  AttentionSpec attention = stack.blocks.front().attention;
  read_rotary(attention, keys, stack.max_positions, defaults);
  for (BlockSpec& block : stack.blocks) block.attention.rotary = attention.rotary;
}

void read_biases(StackSpec& stack, const ConfigKeys& keys, bool has_mlp_key) {
  for (BlockSpec& block : stack.blocks) {
    block.biases = keys.flag("attention_bias", false);
    block.mlp_biases = has_mlp_key && keys.flag("mlp_bias", false);
  }
}

void read_frozen_id(StackSpec& stack, const ConfigKeys& keys, int32_t otherwise) {
  const int64_t size = stack.vocabulary.size;
  int64_t id = keys.is_null("pad_token_id") || otherwise >= size ? -1 : otherwise;
  if (keys.has("pad_token_id")) id = (keys.integer("pad_token_id", 0, -size, size - 1) + size) % size;
  stack.embedding.frozen_id = static_cast<int32_t>(id);
}

int64_t read_window(const ConfigKeys& keys, int64_t otherwise) {
  if (keys.has("sliding_window")) return keys.integer("sliding_window", 0, 1, INT32_MAX);
  return keys.is_null("sliding_window") ? 0 : otherwise;
}

void read_layer_types(StackSpec& stack, const ConfigKeys& keys, int64_t window,
                      const std::function<bool(int64_t)>& slides) {
  const char* key = "layer_types";
  if (keys.has(key) && (!keys[key].is_array() || keys[key].size() != stack.blocks.size()))
    keys.refuse(key, "must have one entry for each of num_hidden_layers");
  for (int64_t layer = 0; layer < std::ssize(stack.blocks); ++layer) {
    const Json type = keys.has(key) ? keys[key][layer] : Json(slides(layer) ? kSliding : kFull);
    if (type != kSliding && type != kFull) keys.refuse(key, fmt::format("Weft has only {} and {}", kFull, kSliding));
    if (type == kSliding && window == 0)
      keys.refuse(keys.has(key) ? key : "sliding_window", "a sliding layer needs a sliding_window that is in use");
    stack.blocks[layer].attention.window = type == kSliding ? window : 0;
  }
}

void read_window_of_all_layers(StackSpec& stack, const ConfigKeys& keys, int64_t window) {
  read_layer_types(stack, keys, window, [&](int64_t) { return window > 0; });
  const auto lacks_it = [&](const BlockSpec& block) { return block.attention.window != window; };
  if (std::ranges::any_of(stack.blocks, lacks_it))
    keys.refuse("layer_types", "this family has its window in every layer");
}

void read_qwen_windows(StackSpec& stack, const ConfigKeys& keys) {
  const int64_t window = keys.flag("use_sliding_window", false) ? read_window(keys, 4096) : 0;
  const int64_t first = keys.integer("max_window_layers", 28, 0, INT32_MAX);
  read_layer_types(stack, keys, window, [&](int64_t layer) { return window > 0 && layer >= first; });
}

Json write_frozen_id(const StackSpec& stack) {
  return {{"pad_token_id", stack.embedding.frozen_id >= 0 ? Json(stack.embedding.frozen_id) : Json()}};
}

Json write_layer_types(const StackSpec& stack) {
  Json config;
  for (const BlockSpec& block : stack.blocks) {
    config["layer_types"].push_back(block.attention.window > 0 ? kSliding : kFull);
    if (block.attention.window > 0) config["sliding_window"] = block.attention.window;
  }
  return config;
}

Json write_window_of_all_layers(const StackSpec& stack) {
  const int64_t window = stack.blocks.front().attention.window;
  return {{"sliding_window", window > 0 ? Json(window) : Json()}};
}

void require_heads_to_divide_width(const ModelSpec& spec) {
  const int64_t heads = spec.decoder.blocks.front().attention.heads;
  if (spec.decoder.width % heads == 0) return;
  throw InputError("transformers has no {} whose {} heads do not divide its width, {}. Use --format fairseq.",
                   spec.arch, heads, spec.decoder.width);
}

Family llama_like_family(const ModelSpec& arch, const std::string& prefix, Vocabulary vocabulary,
                         decltype(HfFormat::read_config) read, decltype(HfFormat::write_config) write,
                         std::vector<HfFormat::Module> own) {
  // The first entry with a name counts.
  own.insert(own.end(), {{"embed_tokens", "embed_tokens"},
                         {"layer_norm", "norm"},
                         {"self_attn_layer_norm", "input_layernorm"},
                         {"self_attn.q_proj", "self_attn.q_proj"},
                         {"self_attn.k_proj", "self_attn.k_proj"},
                         {"self_attn.v_proj", "self_attn.v_proj"},
                         {"self_attn.q_norm", "self_attn.q_norm"},
                         {"self_attn.k_norm", "self_attn.k_norm"},
                         {"self_attn.out_proj", "self_attn.o_proj"},
                         {"self_attn_output_norm", "post_attention_layernorm"},
                         {"final_layer_norm", "post_attention_layernorm"},
                         {"gate_proj", "mlp.gate_proj"},
                         {"fc1", "mlp.up_proj"},
                         {"fc2", "mlp.down_proj"},
                         {"ffn_output_norm", "post_feedforward_layernorm"}});
  return {.name = arch.family,
          .archs = {arch},
          .initializer = llama_like_initializer,
          .hf = HfFormat{.types = {{arch.family, prefix + "ForCausalLM", prefix + "Model"}},
                         .vocabulary = vocabulary,
                         .read_config = read,
                         .write_config = write,
                         .body = "model.",
                         .blocks = "layers.",
                         .modules = std::move(own)}};
}

}  // namespace weft
