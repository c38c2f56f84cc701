// Phi-3 and Phi-4: a Llama whose files hold each matmul as one tensor, and which may turn only a part of each head.

#include "families/llama_like.hpp"

namespace weft {
namespace {

void read_phi3_config(ModelSpec& spec, const ConfigKeys& keys) {
  StackSpec& stack = spec.decoder;
  read_llama_like(spec, keys, {{32, 3072, 32, 0, 8192, 0, 10000, 1e-5}, 4096});
  RotaryDefaults rotary = top_level_rotary(keys, 10000);
  rotary.fraction = keys.real("partial_rotary_factor", 1, 0, 1);
  rotary.original_positions = rotary.original_positions.value_or(4096);
  rotary.only_longrope = true;
  read_rotary(stack, keys, rotary);
  read_frozen_id(stack, keys, 32000);
  stack.dropout = keys.rate("resid_pdrop", 0);  // transformers has embd_pdrop too, but never applies it
  for (BlockSpec& block : stack.blocks) block.attention.window = read_window(keys, 0);
}

nlohmann::json write_phi3_config(const ModelSpec& spec) {
  const AttentionSpec& attention = spec.decoder.blocks.front().attention;
  nlohmann::json config = write_llama_like(spec);
  config.update(write_frozen_id(spec.decoder));
  config.update(
      {{"partial_rotary_factor", attention.rotary.fraction}, {"resid_pdrop", as_written(spec.decoder.dropout)}});
  config.update(write_window_of_all_layers(spec.decoder));
  if (spec.decoder.short_length() > 0) config[kOriginalPositions] = spec.decoder.short_length();
  return config;
}

void check_phi3(const ModelSpec& spec) {
  const RotaryScaling scaling = spec.decoder.blocks.front().attention.rotary.scaling;
  if (scaling == RotaryScaling::none || scaling == RotaryScaling::longrope) return;
  throw InputError("--rope-scaling {}: transformers runs a phi3 with no scaling but LongRoPE. Leave the flag out.",
                   scaling_names().of(scaling));
}

}  // namespace

Family phi3_family() {
  constexpr auto kStacked = HfFormat::Fusion::stacked;
  Family family = llama_like_family(llama_like_arch("phi3", {32, 3072, 32, 0, 0, 0, 10000, 1e-5}), "Phi3",
                                    {32064, 32000}, read_phi3_config, write_phi3_config,
                                    {{"self_attn.q_proj", "self_attn.qkv_proj", kStacked},
                                     {"self_attn.k_proj", "self_attn.qkv_proj", kStacked},
                                     {"self_attn.v_proj", "self_attn.qkv_proj", kStacked},
                                     {"gate_proj", "mlp.gate_up_proj", kStacked},
                                     {"fc1", "mlp.gate_up_proj", kStacked}});
  family.check = check_phi3;
  return family;
}

}  // namespace weft
