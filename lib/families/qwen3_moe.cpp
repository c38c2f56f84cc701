// Qwen3 with experts, in every block or in some. The arch is 30B-A3B.

#include <algorithm>

#include "core/limits.hpp"
#include "families/mixture.hpp"

namespace weft {
namespace {

using Json = nlohmann::json;

constexpr double kQwen3MoeBalanceLoss = 0.001;
constexpr const char* kDenseLayers = "mlp_only_layers";

// The blocks come with experts of the dense width.
void read_sparse_layers(StackSpec& stack, const ConfigKeys& keys) {
  const Json listed = keys.has(kDenseLayers) ? keys[kDenseLayers] : Json::array();
  const auto is_layer = [](const Json& each) { return each.is_number_unsigned(); };
  if (!listed.is_array() || !std::all_of(listed.begin(), listed.end(), is_layer))
    keys.refuse(kDenseLayers, "must be a list of layers' numbers");
  const int64_t step = keys.integer("decoder_sparse_step", 1, 1, INT32_MAX);
  const int64_t width = keys.integer("moe_intermediate_size", 768, 1, limits::kInnerWidth);
  for (int64_t layer = 0; layer < std::ssize(stack.blocks); ++layer) {
    if ((layer + 1) % step == 0 && std::find(listed.begin(), listed.end(), Json(layer)) == listed.end()) {
      stack.blocks[layer].mlp.width = width;
    } else {
      stack.blocks[layer].experts = {};
    }
  }
}

void read_qwen3_moe_config(ModelSpec& spec, const ConfigKeys& keys) {
  StackSpec& stack = spec.decoder;
  keys.only("qkv_bias", keys.flag("attention_bias", false));  // Qwen3-Coder's config has these two
  keys.only("use_qk_norm", true);
  read_llama_like(spec, keys, {{24, 2048, 32, 4, 6144}, 32768});
  read_rotary(stack, keys, top_level_rotary(keys, 10000));
  read_biases(stack, keys, false);
  read_frozen_id(stack, keys);
  const int64_t window = keys.flag("use_sliding_window", false) ? read_window(keys, 4096) : 0;
  if (window > 0 && keys.integer("max_window_layers", 0, 0, INT32_MAX) > 0)
    keys.refuse("max_window_layers", "transformers 5 gives this family its window in every layer. Make it 0");
  read_window_of_all_layers(stack, keys, window);
  read_experts(stack, keys, {.count = 128, .active = 8, .renormalises = false}, kQwen3MoeBalanceLoss);
  read_sparse_layers(stack, keys);
}

Json write_qwen3_moe_config(const ModelSpec& spec) {
  const StackSpec& stack = spec.decoder;
  Json config = write_mixture(spec, "num_experts");
  config.update(write_window_of_all_layers(stack));
  const bool slides = stack.blocks.front().attention.window > 0;
  if (slides) config["max_window_layers"] = 0;
  config.update({{"use_sliding_window", slides},
                 {"attention_bias", stack.blocks.front().biases},
                 {"decoder_sparse_step", 1},
                 {kDenseLayers, Json::array()}});
  config.erase("intermediate_size");
  for (size_t layer = 0; layer < stack.blocks.size(); ++layer) {
    const BlockSpec& block = stack.blocks[layer];
    config[block.experts.present() ? "moe_intermediate_size" : "intermediate_size"] = block.mlp.width;
    if (!block.experts.present()) config[kDenseLayers].push_back(layer);
  }
  return config;
}

}  // namespace

Family qwen3_moe_family() {
  const BlockSpec block{.attention = {.norm = QueryKeyNorm::each_head}, .experts = {.count = 128, .active = 8}};
  return llama_like_family(mixture_arch("qwen3_moe", {48, 2048, 32, 4, 768, 128, 1e6}, block, kQwen3MoeBalanceLoss),
                           "Qwen3Moe", {151936, 151643}, read_qwen3_moe_config, write_qwen3_moe_config,
                           usual_expert_modules());
}

}  // namespace weft
