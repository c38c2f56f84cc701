// Qwen 1.5 to 2.5: a Llama whose queries, keys and values have biases.

#include "families/llama_like.hpp"

namespace weft {
namespace {

void read_qwen2_config(ModelSpec& spec, const ConfigKeys& keys) {
  read_llama_like(spec, keys, {{32, 4096, 32, 32, 22016}, 32768});
  read_rotary(spec.decoder, keys, top_level_rotary(keys, 10000));
  read_frozen_id(spec.decoder, keys);
  read_qwen_windows(spec.decoder, keys);
}

nlohmann::json write_qwen2_config(const ModelSpec& spec) {
  nlohmann::json config = write_llama_like(spec);
  config.update(write_frozen_id(spec.decoder));
  config.update(write_layer_types(spec.decoder));
  config["use_sliding_window"] = config.contains("sliding_window");
  return config;
}

}  // namespace

Family qwen2_family() {
  const ModelSpec arch = llama_like_arch("qwen2", {28, 3584, 28, 4, 18944, 0, 1e6},
                                         {.biases = true, .attention_output_bias = false, .mlp_biases = false});
  return llama_like_family(arch, "Qwen2", {151936, 151643}, read_qwen2_config, write_qwen2_config);
}

}  // namespace weft
