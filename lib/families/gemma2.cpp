// Gemma 2: norms at both ends of each branch, GeGLU, a window in every other layer, and caps on scores and logits.

#include "families/gemma.hpp"

namespace weft {
namespace {

void read_gemma2_config(ModelSpec& spec, const ConfigKeys& keys) {
  read_gemma(spec, keys, 8192, 2);
  read_rotary(spec.decoder, keys, top_level_rotary(keys, 10000));
  for (BlockSpec& block : spec.decoder.blocks)
    block.attention.soft_cap = keys.real_or_off("attn_logit_softcapping", 50);
  spec.head.soft_cap = keys.real_or_off("final_logit_softcapping", 30);
}

}  // namespace

ModelSpec gemma_arch(const std::string& name, const LlamaSizes& sizes, const AttentionSpec& attention, int64_t period) {
  ModelSpec spec = llama_like_arch(
      name, sizes,
      {.biases = false, .attention = attention, .mlp = {.gate = Activation::gelu_tanh}, .norms = BranchNorms::both});
  spec.head.tied = spec.decoder.embedding.scaled = spec.decoder.norm.adds_one = true;
  for (int64_t layer = period - 1; layer < sizes.layers; layer += period)
    spec.decoder.blocks[layer].attention.window = 0;
  return spec;
}

void read_gemma(ModelSpec& spec, const ConfigKeys& keys, int64_t max_positions, int64_t period) {
  StackSpec& stack = spec.decoder;
  keys.only("use_bidirectional_attention", false);
  read_llama_like(spec, keys, {{26, 2304, 8, 4, 9216, 256, 10000, 1e-6, true}, max_positions, "hidden_activation"});
  read_biases(stack, keys, false);
  read_frozen_id(stack, keys, 0);
  read_layer_types(stack, keys, read_window(keys, 4096), [&](int64_t layer) { return (layer + 1) % period != 0; });
  const int64_t divisor = keys.integer("query_pre_attn_scalar", 256, 1, 1'000'000'000);
  for (BlockSpec& block : stack.blocks)
    block.attention.score_divisor = divisor == block.attention.head_dim ? 0 : static_cast<double>(divisor);
}

nlohmann::json write_gemma(const ModelSpec& spec) {
  require_heads_to_divide_width(spec);
  const BlockSpec& block = spec.decoder.blocks.front();
  const auto divisor = static_cast<int64_t>(block.attention.score_divisor);
  const auto or_null = [](double cap) { return cap > 0 ? nlohmann::json(cap) : nlohmann::json(); };
  nlohmann::json config = write_llama_like(spec, "hidden_activation");
  config.update(write_frozen_id(spec.decoder));
  config.update(write_layer_types(spec.decoder));
  config.update({{"attention_bias", block.biases},
                 {"query_pre_attn_scalar", divisor > 0 ? divisor : block.attention.head_dim},
                 {"attn_logit_softcapping", or_null(block.attention.soft_cap)},
                 {"final_logit_softcapping", or_null(spec.head.soft_cap)}});
  return config;
}

Family gemma2_family() {
  ModelSpec arch = gemma_arch("gemma2", {26, 2304, 8, 4, 9216, 256}, {.window = 4096, .soft_cap = 50}, 2);
  arch.head.soft_cap = 30;
  return llama_like_family(arch, "Gemma2", {256000, 1}, read_gemma2_config, write_gemma,
                           {{"final_layer_norm", "pre_feedforward_layernorm"}});
}

}  // namespace weft
