// GPT-NeoX and Pythia: attention and the MLP side by side, layer norms, and rotary positions in a part of each head.

#include "core/limits.hpp"
#include "families/llama_like.hpp"

namespace weft {
namespace {

ModelSpec gpt_neox_arch() {
  const BlockSpec block{
      .attention = {.rotary = {.fraction = 0.25}}, .mlp = {.activation = Activation::gelu}, .parallel = true};
  const StackSpec decoder{.embedding = {.positions = Positions::rotary}, .blocks = {block}};
  return {"gpt_neox", "gpt_neox", sized(decoder, 32, 4096, 32)};
}

// The two keys of other families count only in some versions of transformers, so they must agree with this one's.
void read_positions(AttentionSpec& attention, const ConfigKeys& keys, int64_t max_positions) {
  RotaryDefaults defaults = top_level_rotary(keys, 10000);
  defaults.theta = keys.real("rotary_emb_base", 10000, 1, 1e15);
  defaults.fraction = keys.real("rotary_pct", 0.25, 0, 1);
  read_rotary(attention, keys, max_positions, defaults);
  if (keys.has("rope_theta") && keys["rope_theta"] != attention.rotary.theta)
    keys.refuse("rope_theta", "must equal rotary_emb_base");
  if (keys.has("partial_rotary_factor") && keys["partial_rotary_factor"] != attention.rotary.fraction)
    keys.refuse("partial_rotary_factor", "must equal rotary_pct");
}

void read_gpt_neox_config(ModelSpec& spec, const ConfigKeys& keys) {
  keys.absent("sliding_window", "this family has no window");
  StackSpec& stack = spec.decoder;
  stack.width = keys.integer("hidden_size", 6144, 1, limits::kWidth);
  stack.max_positions = keys.integer("max_position_embeddings", 2048, 1, limits::kSequenceTokens);
  stack.norm.epsilon = keys.real("layer_norm_eps", 1e-5, 0, 1);
  stack.dropout = stack.embedding.dropout = keys.rate("hidden_dropout", 0);
  spec.head.tied = keys.flag("tie_word_embeddings", false);

  BlockSpec block = stack.blocks.front();
  AttentionSpec& attention = block.attention;
  attention.heads = keys.integer("num_attention_heads", 64, ceil_div(stack.width, kMaxHeadDim), stack.width);
  if (stack.width % attention.heads != 0) keys.refuse("num_attention_heads", "must divide hidden_size");
  attention.head_dim = stack.width / attention.heads;
  keys.only("head_dim", attention.head_dim);
  read_positions(attention, keys, stack.max_positions);
  attention.dropout = keys.rate("attention_dropout", 0);
  block.biases = keys.flag("attention_bias", true);
  block.mlp_biases = true;
  block.parallel = keys.flag("use_parallel_residual", true);
  block.mlp.width = keys.integer("intermediate_size", 24576, 1, limits::kInnerWidth);
  const std::optional<Activation> activation = hf_activations().find(keys.word("hidden_act", "gelu"));
  if (!activation) keys.refuse("hidden_act", "Weft has only " + hf_activations().list());
  block.mlp.activation = *activation;
  stack.blocks.assign(keys.integer("num_hidden_layers", 44, 1, limits::kLayers), block);
}

nlohmann::json write_gpt_neox_config(const ModelSpec& spec) {
  const StackSpec& stack = spec.decoder;
  const BlockSpec& block = stack.blocks.front();
  const Rotary& rotary = block.attention.rotary;
  nlohmann::json config = write_rotary(rotary);
  config.update({{"num_hidden_layers", stack.blocks.size()},
                 {"hidden_size", stack.width},
                 {"intermediate_size", block.mlp.width},
                 {"num_attention_heads", block.attention.heads},
                 {"max_position_embeddings", stack.max_positions},
                 {"hidden_act", hf_activations().of(block.mlp.activation)},
                 {"layer_norm_eps", stack.norm.epsilon},
                 {"rotary_emb_base", rotary.theta},
                 {"rotary_pct", rotary.fraction},
                 {"partial_rotary_factor", rotary.fraction},
                 {"use_parallel_residual", block.parallel},
                 {"attention_bias", block.biases},
                 {"hidden_dropout", as_written(stack.dropout)},
                 {"attention_dropout", as_written(block.attention.dropout)}});
  return config;
}

// Queries, keys and values are stored head by head, so there must be as many of each.
void check_gpt_neox(const ModelSpec& spec) {
  const AttentionSpec& attention = spec.decoder.blocks.front().attention;
  if (attention.kv_heads != attention.heads)
    throw InputError("--arch gpt_neox has no --decoder-kv-heads. Leave it out.");
}

}  // namespace

Family gpt_neox_family() {
  constexpr auto kByHead = HfFormat::Fusion::by_head;
  return {.name = "gpt_neox",
          .archs = {gpt_neox_arch()},
          .initializer = llama_like_initializer,
          .hf = HfFormat{.types = {{"gpt_neox", "GPTNeoXForCausalLM", "GPTNeoXModel"}},
                         .vocabulary = {50432, 2},
                         .read_config = read_gpt_neox_config,
                         .write_config = write_gpt_neox_config,
                         .body = "gpt_neox.",
                         .blocks = "layers.",
                         .modules = {{"embed_tokens", "embed_in"},
                                     {"layer_norm", "final_layer_norm"},
                                     {"self_attn_layer_norm", "input_layernorm"},
                                     {"self_attn.q_proj", "attention.query_key_value", kByHead},
                                     {"self_attn.k_proj", "attention.query_key_value", kByHead},
                                     {"self_attn.v_proj", "attention.query_key_value", kByHead},
                                     {"self_attn.out_proj", "attention.dense"},
                                     {"final_layer_norm", "post_attention_layernorm"},
                                     {"fc1", "mlp.dense_h_to_4h"},
                                     {"fc2", "mlp.dense_4h_to_h"}},
                         .output_table = "embed_out.weight"},
          .check = check_gpt_neox};
}

}  // namespace weft
