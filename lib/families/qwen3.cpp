// Qwen3: a Llama with a norm on each head of queries and keys.

#include "families/llama_like.hpp"

namespace weft {
namespace {

void read_qwen3_config(ModelSpec& spec, const ConfigKeys& keys) {
  read_llama_like(spec, keys, {{32, 4096, 32, 32, 22016, 128}, 32768});
  read_rotary(spec.decoder, keys, top_level_rotary(keys, 10000));
  read_biases(spec.decoder, keys, false);
  read_frozen_id(spec.decoder, keys);
  read_qwen_windows(spec.decoder, keys);
}

nlohmann::json write_qwen3_config(const ModelSpec& spec) {
  nlohmann::json config = write_llama_like(spec);
  config.update(write_frozen_id(spec.decoder));
  config.update(write_layer_types(spec.decoder));
  config["use_sliding_window"] = config.contains("sliding_window");
  config["attention_bias"] = spec.decoder.blocks.front().biases;
  return config;
}

}  // namespace

Family qwen3_family() {
  const ModelSpec arch = llama_like_arch("qwen3", {36, 4096, 32, 8, 12288, 128, 1e6},
                                         {.biases = false, .attention = {.norm = QueryKeyNorm::each_head}});
  return llama_like_family(arch, "Qwen3", {151936, 151643}, read_qwen3_config, write_qwen3_config);
}

}  // namespace weft
