// Gemma 3's language model: a Gemma 2 with norms on queries and keys, whose windows have a rotary base of their own.

#include "families/gemma.hpp"

namespace weft {
namespace {

using Json = nlohmann::json;

constexpr double kGlobalTheta = 1e6;
constexpr double kLocalTheta = 1e4;

void set_rotary(StackSpec& stack, const Rotary& global, double local_theta) {
  for (BlockSpec& block : stack.blocks)
    block.attention.rotary = block.attention.window > 0 ? Rotary{.theta = local_theta, .is_local = true} : global;
}

ModelSpec gemma3_arch() {
  ModelSpec spec =
      gemma_arch("gemma3", {26, 1152, 4, 1, 6912, 256}, {.window = 512, .norm = QueryKeyNorm::each_head}, 6);
  set_rotary(spec.decoder, {.theta = kGlobalTheta}, kLocalTheta);
  return spec;
}

// rope_parameters has a group for each type of layer, and rope_scaling adds to that of full_attention.
Rotary read_group(const StackSpec& stack, const ConfigKeys& keys, const std::string& type, double theta) {
  Json values = Json::object();
  std::string name = "rope_parameters." + type;
  if (keys.has("rope_parameters") && keys.inside("rope_parameters").has(type)) {
    keys.inside("rope_parameters").inside(type);
    values = keys["rope_parameters"][type];
  }
  if (type == "full_attention" && keys.has("rope_scaling")) {
    const ConfigKeys scaling = keys.inside(name = "rope_scaling");
    if (!scaling.has("rope_type")) scaling.absent("type", "for this family transformers reads only rope_type");
    values.update(keys["rope_scaling"]);
  }
  const ConfigKeys group = keys.with(values, name + ".");
  AttentionSpec attention = stack.blocks.front().attention;
  read_rotary_group(attention, group, stack.max_positions, {theta});
  const RotaryScaling scaling = attention.rotary.scaling;
  if (scaling == RotaryScaling::longrope || (scaling != RotaryScaling::none && type != "full_attention"))
    group.refuse("rope_type", "Weft scales only this family's full_attention, and not by longrope");
  if (!attention.rotary.truncates) group.refuse("truncate", "for this family transformers does not read it");
  return attention.rotary;
}

void read_gemma3_config(ModelSpec& spec, const ConfigKeys& keys) {
  StackSpec& stack = spec.decoder;
  keys.absent("attn_logit_softcapping", "for this family transformers does not apply it");
  keys.only("partial_rotary_factor", 1);
  read_gemma(spec, keys, 131072, keys.integer("sliding_window_pattern", 6, 1, INT32_MAX));
  spec.head.soft_cap = keys.real_or_off("final_logit_softcapping", 0);
  const Json groups = keys.has("rope_parameters") ? keys["rope_parameters"] : Json::object();
  for (const auto& [key, value] : groups.items()) {
    if (key != "full_attention" && key != "sliding_attention")
      keys.inside("rope_parameters").refuse(key, "this family has only full_attention and sliding_attention there");
  }
  set_rotary(
      stack, read_group(stack, keys, "full_attention", keys.real("rope_theta", kGlobalTheta, 1, 1e15)),
      read_group(stack, keys, "sliding_attention", keys.real("rope_local_base_freq", kLocalTheta, 1, 1e15)).theta);
}

Json write_gemma3_config(const ModelSpec& spec) {
  Json config = write_gemma(spec);
  config.update(write_rotary({.theta = kGlobalTheta}));
  for (const BlockSpec& block : spec.decoder.blocks) {
    const Rotary& rotary = block.attention.rotary;
    config.update(rotary.is_local ? Json{{"rope_local_base_freq", rotary.theta}} : write_rotary(rotary));
  }
  return config;
}

}  // namespace

Family gemma3_family() {
  Family family = llama_like_family(gemma3_arch(), "Gemma3", {262208, 1}, read_gemma3_config, write_gemma3_config,
                                    {{"final_layer_norm", "pre_feedforward_layernorm"}});
  family.hf->types = {{"gemma3_text", "Gemma3ForCausalLM", "Gemma3TextModel"}};
  return family;
}

}  // namespace weft
