// OLMoE: a Llama with experts in every block, and a norm on all its queries and on all its keys. The arch is 1B-7B.

#include "families/mixture.hpp"

namespace weft {
namespace {

constexpr ExpertsSpec kOlmoeExperts{.count = 64, .active = 8, .renormalises = false};
constexpr double kOlmoeBalanceLoss = 0.01;

void read_olmoe_config(ModelSpec& spec, const ConfigKeys& keys) {
  StackSpec& stack = spec.decoder;
  keys.absent("sliding_window", "this family has no window");
  keys.absent("clip_qkv", "Weft does not clip queries, keys and values");
  read_llama_like(spec, keys, {{16, 2048, 16, 0, 2048, 0, 10000, 1e-5}, 4096});
  if (stack.blocks.front().attention.query_width() != stack.width)
    keys.refuse("head_dim", "transformers runs an olmoe only if its heads together are as wide as hidden_size");
  read_rotary(stack, keys, top_level_rotary(keys, 10000));
  read_biases(stack, keys, false);
  read_frozen_id(stack, keys, 1);
  read_window_of_all_layers(stack, keys, 0);
  read_experts(stack, keys, kOlmoeExperts, kOlmoeBalanceLoss);
}

nlohmann::json write_olmoe_config(const ModelSpec& spec) {
  nlohmann::json config = write_mixture(spec, "num_experts");
  config["attention_bias"] = spec.decoder.blocks.front().biases;
  return config;
}

}  // namespace

Family olmoe_family() {
  const BlockSpec block{.attention = {.norm = QueryKeyNorm::all_heads}, .experts = kOlmoeExperts};
  return llama_like_family(mixture_arch("olmoe", {16, 2048, 16, 0, 1024, 0, 10000, 1e-5}, block, kOlmoeBalanceLoss),
                           "Olmoe", {50304, 50279}, read_olmoe_config, write_olmoe_config, usual_expert_modules());
}

}  // namespace weft
