// Mixtral: a Mistral with experts in every block. The arch is 8x7B.

#include "families/mixture.hpp"

namespace weft {
namespace {

constexpr LlamaSizes kSizes{32, 4096, 32, 8, 14336, 0, 1e6, 1e-5};
constexpr ExpertsSpec kMixtralExperts{.count = 8, .active = 2, .renormalises = true};

void read_mixtral_config(ModelSpec& spec, const ConfigKeys& keys) {
  StackSpec& stack = spec.decoder;
  keys.only("attention_bias", false);
  keys.only("norm_topk_prob", true);
  read_llama_like(spec, keys, {kSizes, 131072});
  read_rotary(stack, keys, top_level_rotary(keys, kSizes.theta));
  read_frozen_id(stack, keys);
  read_window_of_all_layers(stack, keys, read_window(keys, 0));
  read_experts(stack, keys, kMixtralExperts, 0.001);
}

nlohmann::json write_mixtral_config(const ModelSpec& spec) {
  nlohmann::json config = write_mixture(spec, "num_local_experts");
  config.erase("norm_topk_prob");
  config.update(write_window_of_all_layers(spec.decoder));
  return config;
}

}  // namespace

Family mixtral_family() {
  return llama_like_family(mixture_arch("mixtral", kSizes, {.experts = kMixtralExperts}, 0.02), "Mixtral", {32000, 2},
                           read_mixtral_config, write_mixtral_config,
                           {{"router", "block_sparse_moe.gate"},
                            {"experts.*.gate_proj", "block_sparse_moe.experts.*.w1"},
                            {"experts.*.fc1", "block_sparse_moe.experts.*.w3"},
                            {"experts.*.fc2", "block_sparse_moe.experts.*.w2"}});
}

}  // namespace weft
