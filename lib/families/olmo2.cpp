// OLMo 2: a Llama whose norms come after the branches, with one more on all its queries and on all its keys.

#include "families/llama_like.hpp"

namespace weft {
namespace {

void read_olmo2_config(ModelSpec& spec, const ConfigKeys& keys) {
  keys.absent("sliding_window", "this family has no window");
  read_llama_like(spec, keys, {{32, 4096, 32, 0, 11008, 0, 10000, 1e-5}, 2048});
  read_rotary(spec.decoder, keys, top_level_rotary(keys, 10000));
  read_biases(spec.decoder, keys, false);
  read_frozen_id(spec.decoder, keys, 1);
}

nlohmann::json write_olmo2_config(const ModelSpec& spec) {
  nlohmann::json config = write_llama_like(spec);
  config.update(write_frozen_id(spec.decoder));
  config["attention_bias"] = spec.decoder.blocks.front().biases;
  return config;
}

}  // namespace

Family olmo2_family() {
  const BlockSpec block{.biases = false, .attention = {.norm = QueryKeyNorm::all_heads}, .norms = BranchNorms::output};
  return llama_like_family(llama_like_arch("olmo2", {32, 4096, 32, 0, 0, 0, 5e5}, block), "Olmo2", {50304, 50279},
                           read_olmo2_config, write_olmo2_config);
}

}  // namespace weft
