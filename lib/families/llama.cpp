// Llama 1 to 3, and Mistral, which is a Llama with a window. They are one family, as checkpoints of Mistral say.

#include "families/llama_like.hpp"

namespace weft {
namespace {

ModelSpec mistral_arch() {
  ModelSpec spec = llama_like_arch("mistral", {32, 4096, 32, 8, 14336, 0, 10000, 1e-5},
                                   {.biases = false, .attention = {.window = 4096}});
  spec.family = "llama";
  return spec;
}

void read_llama_config(ModelSpec& spec, const ConfigKeys& keys) {
  spec.arch = keys.word("model_type", "");
  const bool mistral = spec.arch == "mistral";
  StackSpec& stack = spec.decoder;
  read_llama_like(spec, keys, {{32, 4096, 32, mistral ? 8 : 0, mistral ? 14336 : 11008}, mistral ? 131072 : 2048});
  read_rotary(stack, keys, top_level_rotary(keys, 10000));
  read_biases(stack, keys, true);
  // Configs often name a padding token that was added to the tokenizer alone, and so has no row to freeze.
  if (!keys.has("pad_token_id") || keys.integer("pad_token_id", 0, INT32_MIN, INT32_MAX) < stack.vocabulary.size)
    read_frozen_id(stack, keys);
  const int64_t window = read_window(keys, mistral ? 4096 : 0);
  if (!mistral && window > 0 && window < stack.max_positions)
    keys.refuse("sliding_window", "transformers trains a llama with none. For a window, make model_type mistral");
  if (mistral) return read_window_of_all_layers(stack, keys, window);
  for (BlockSpec& block : stack.blocks) block.attention.window = window;
}

nlohmann::json write_llama_config(const ModelSpec& spec) {
  const BlockSpec& block = spec.decoder.blocks.front();
  if (spec.arch == "llama") require_heads_to_divide_width(spec);
  nlohmann::json config = write_llama_like(spec);
  config.update({{"attention_bias", block.biases}, {"mlp_bias", block.has_mlp_biases()}});
  if (spec.decoder.embedding.frozen_id >= 0) config.update(write_frozen_id(spec.decoder));
  if (spec.arch == "mistral") config["sliding_window"] = nullptr;
  if (block.attention.window > 0) config["sliding_window"] = block.attention.window;
  return config;
}

}  // namespace

Family llama_family() {
  const ModelSpec arch = llama_like_arch("llama", {.layers = 32, .width = 4096, .heads = 32, .epsilon = 1e-5});
  Family family = llama_like_family(arch, "Llama", {32000, 2}, read_llama_config, write_llama_config);
  family.archs.push_back(mistral_arch());
  family.hf->types.push_back({"mistral", "MistralForCausalLM", "MistralModel"});
  return family;
}

}  // namespace weft
