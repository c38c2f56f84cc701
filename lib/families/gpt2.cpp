// OpenAI's GPT-2.

#include <cmath>

#include "core/limits.hpp"
#include "families/family.hpp"

namespace weft {
namespace {

ModelSpec gpt2_arch(const char* name, int64_t layers, int64_t width, int64_t heads) {
  const StackSpec decoder{.max_positions = 1024,
                          .embedding = {.positions = Positions::learned, .dropout = 0.1F},
                          .blocks = {{.attention = {.dropout = 0.1F}, .mlp = {.activation = Activation::gelu_tanh}}},
                          .dropout = 0.1F};
  return {"gpt2", name, sized(decoder, layers, width, heads), {.tied = true}};
}

Initializer gpt2_initializer(const ModelSpec& spec, const Parameter& parameter) {
  double deviation = parameter.role == Role::position_table ? 0.01 : 0.02;
  if (parameter.role == Role::head) deviation = 1 / std::sqrt(static_cast<double>(parameter.inputs));
  if (parameter.role == Role::attention_output || parameter.role == Role::mlp_output)
    deviation /= std::sqrt(2.0 * static_cast<double>(spec.decoder.blocks.size()));
  return Initializer::usual(parameter, deviation);
}

void read_gpt2_config(ModelSpec& spec, const ConfigKeys& keys) {
  keys.only("scale_attn_weights", true);
  keys.only("scale_attn_by_inverse_layer_idx", false);
  keys.only("add_cross_attention", false);
  const auto either = [&](const char* common, const char* own) { return keys.has(common) ? common : own; };
  StackSpec& stack = spec.decoder;
  BlockSpec block = stack.blocks.front();
  stack.width = keys.integer(either("hidden_size", "n_embd"), 768, 1, limits::kWidth);
  block.mlp.width = keys.integer("n_inner", 4 * stack.width, 1, limits::kInnerWidth);
  const char* heads = either("num_attention_heads", "n_head");
  block.attention.heads = keys.integer(heads, 12, ceil_div(stack.width, kMaxHeadDim), stack.width);
  if (stack.width % block.attention.heads != 0) keys.refuse(heads, "must divide n_embd");
  const std::optional<Activation> activation = hf_activations().find(keys.word("activation_function", "gelu_new"));
  if (!activation) keys.refuse("activation_function", "Weft has only " + hf_activations().list());
  block.mlp.activation = *activation;
  block.attention.dropout = keys.rate("attn_pdrop", 0.1);
  stack.blocks.assign(keys.integer(either("num_hidden_layers", "n_layer"), 12, 1, limits::kLayers), block);
  stack.max_positions =
      keys.integer(either("max_position_embeddings", "n_positions"), 1024, 1, limits::kSequenceTokens);
  stack.norm.epsilon = keys.real("layer_norm_epsilon", 1e-5, 0, 1);
  stack.dropout = keys.rate("resid_pdrop", 0.1);
  stack.embedding.dropout = keys.rate("embd_pdrop", 0.1);
  spec.head.tied = keys.flag("tie_word_embeddings", true);
}

nlohmann::json write_gpt2_config(const ModelSpec& spec) {
  const StackSpec& stack = spec.decoder;
  const BlockSpec& block = stack.blocks.front();
  return {{"n_layer", stack.blocks.size()},
          {"n_embd", stack.width},
          {"n_inner", block.mlp.width},
          {"n_head", block.attention.heads},
          {"n_positions", stack.max_positions},
          {"activation_function", hf_activations().of(block.mlp.activation)},
          {"layer_norm_epsilon", stack.norm.epsilon},
          {"resid_pdrop", as_written(stack.dropout)},
          {"embd_pdrop", as_written(stack.embedding.dropout)},
          {"attn_pdrop", as_written(block.attention.dropout)}};
}

}  // namespace

Family gpt2_family() {
  return {.name = "gpt2",
          .archs = {gpt2_arch("gpt2", 12, 768, 12), gpt2_arch("gpt2_medium", 24, 1024, 16),
                    gpt2_arch("gpt2_large", 36, 1280, 20), gpt2_arch("gpt2_xl", 48, 1600, 25)},
          .initializer = gpt2_initializer,
          .hf = HfFormat{.types = {{"gpt2", "GPT2LMHeadModel", "GPT2Model"}},
                         .vocabulary = {50257, 50256},
                         .read_config = read_gpt2_config,
                         .write_config = write_gpt2_config,
                         .body = "transformer.",
                         .blocks = "h.",
                         .modules = {{"embed_tokens", "wte"},
                                     {"embed_positions", "wpe"},
                                     {"layer_norm", "ln_f"},
                                     {"self_attn_layer_norm", "ln_1"},
                                     {"self_attn.q_proj", "attn.c_attn", HfFormat::Fusion::stacked},
                                     {"self_attn.k_proj", "attn.c_attn", HfFormat::Fusion::stacked},
                                     {"self_attn.v_proj", "attn.c_attn", HfFormat::Fusion::stacked},
                                     {"self_attn.out_proj", "attn.c_proj"},
                                     {"final_layer_norm", "ln_2"},
                                     {"fc1", "mlp.c_fc"},
                                     {"fc2", "mlp.c_proj"}},
                         .transposed = true}};
}

}  // namespace weft
