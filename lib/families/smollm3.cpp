// SmolLM3: a Llama in which some layers have no positions.

#include "families/llama_like.hpp"

namespace weft {
namespace {

ModelSpec smollm3_arch() {
  ModelSpec spec = llama_like_arch("smollm3", {36, 2048, 16, 4, 11008, 0, 5e6, 1e-6, true});
  for (size_t layer = 3; layer < spec.decoder.blocks.size(); layer += 4)
    spec.decoder.blocks[layer].attention.rotary.fraction = 0;
  return spec;
}

// Despite its name, no_rope_layers has a 1 for each layer that does turn its heads.
void read_layers_without_positions(StackSpec& stack, const ConfigKeys& keys) {
  const char* key = "no_rope_layers";
  if (keys.has(key) && (!keys[key].is_array() || keys[key].size() < stack.blocks.size()))
    keys.refuse(key, "must have an entry for each of num_hidden_layers");
  for (int64_t layer = 0; layer < std::ssize(stack.blocks); ++layer) {
    if (keys.has(key) && keys[key][layer] != 0 && keys[key][layer] != 1) keys.refuse(key, "must have only 0 and 1");
    const bool turns = keys.has(key) ? keys[key][layer] == 1
                                     : (layer + 1) % keys.integer("no_rope_layer_interval", 4, 1, INT32_MAX) != 0;
    if (!turns) stack.blocks[layer].attention.rotary.fraction = 0;
  }
}

void read_smollm3_config(ModelSpec& spec, const ConfigKeys& keys) {
  StackSpec& stack = spec.decoder;
  read_llama_like(spec, keys, {{36, 2048, 16, 4, 11008, 0, 2e6, 1e-6, true}, 32768});
  read_rotary(stack, keys, top_level_rotary(keys, 2e6));
  read_layers_without_positions(stack, keys);
  read_biases(stack, keys, true);
  read_frozen_id(stack, keys, 128004);
  const int64_t window = keys.flag("use_sliding_window", false) ? read_window(keys, 0) : 0;
  read_layer_types(stack, keys, window,
                   [&](int64_t layer) { return window > 0 && stack.blocks[layer].attention.rotary.fraction == 0; });
}

nlohmann::json write_smollm3_config(const ModelSpec& spec) {
  const StackSpec& stack = spec.decoder;
  nlohmann::json config = write_llama_like(spec);
  config.update(write_frozen_id(stack));
  config.update(write_layer_types(stack));
  config.update({{"use_sliding_window", config.contains("sliding_window")},
                 {"attention_bias", stack.blocks.front().biases},
                 {"mlp_bias", stack.blocks.front().has_mlp_biases()}});
  for (const BlockSpec& block : stack.blocks)
    config["no_rope_layers"].push_back(block.attention.rotary.fraction > 0 ? 1 : 0);
  return config;
}

}  // namespace

Family smollm3_family() {
  return llama_like_family(smollm3_arch(), "SmolLM3", {128256, 128001}, read_smollm3_config, write_smollm3_config);
}

}  // namespace weft
