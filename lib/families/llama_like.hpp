#pragma once

#include <functional>

#include "families/family.hpp"
#include "families/rotary_config.hpp"

// What Llama and the families that descend from it have in common.
namespace weft {

// Pre-norm with RMS norms, rotary positions, SwiGLU and no biases. Sizes that are 0 follow from the others.
struct LlamaSizes {
  int64_t layers;
  int64_t width;
  int64_t heads;
  int64_t kv_heads = 0;
  int64_t mlp_width = 0;
  int64_t head_dim = 0;
  double theta = 10000;
  double epsilon = 1e-6;
  bool tied = false;
};
ModelSpec llama_like_arch(const std::string& name, const LlamaSizes& sizes, BlockSpec block = {.biases = false});

Initializer llama_like_initializer(const ModelSpec& spec, const Parameter& parameter);

// What transformers takes for the keys that a config lacks.
struct LlamaDefaults {
  LlamaSizes sizes;
  int64_t max_positions;
  const char* activation_key = "hidden_act";
};

// Reads the keys that all have but the rotary ones. All blocks come out alike, with no window.
void read_llama_like(ModelSpec& spec, const ConfigKeys& keys, const LlamaDefaults& defaults);
nlohmann::json write_llama_like(const ModelSpec& spec, const char* activation_key = "hidden_act");

// One setting for all layers.
void read_rotary(StackSpec& stack, const ConfigKeys& keys, const RotaryDefaults& defaults);

// From attention_bias, and from mlp_bias if the family has that key.
void read_biases(StackSpec& stack, const ConfigKeys& keys, bool has_mlp_key);

// transformers gives the row of pad_token_id no gradient from its lookups.
void read_frozen_id(StackSpec& stack, const ConfigKeys& keys, int32_t otherwise = -1);

// Of sliding_window: 0 if that is null.
int64_t read_window(const ConfigKeys& keys, int64_t otherwise);

// Gives the window to the layers that layer_types lists as sliding, or without that key to those that `slides` names.
void read_layer_types(StackSpec& stack, const ConfigKeys& keys, int64_t window,
                      const std::function<bool(int64_t)>& slides);

// The same for a family whose layers are alike. The window may be 0.
void read_window_of_all_layers(StackSpec& stack, const ConfigKeys& keys, int64_t window);
nlohmann::json write_window_of_all_layers(const StackSpec& stack);

// As read_layer_types(), with Qwen's keys: use_sliding_window, and max_window_layers for the layers that come before
// the window.
void read_qwen_windows(StackSpec& stack, const ConfigKeys& keys);

// layer_types, and sliding_window if some layer has one.
nlohmann::json write_layer_types(const StackSpec& stack);

// pad_token_id, which must be null where transformers has a default.
nlohmann::json write_frozen_id(const StackSpec& stack);

// For a family whose config in transformers does not load otherwise.
void require_heads_to_divide_width(const ModelSpec& spec);

// With Llama's names for the weights, but for the `own` modules. `prefix` begins the names of the classes.
Family llama_like_family(const ModelSpec& arch, const std::string& prefix, Vocabulary vocabulary,
                         decltype(HfFormat::read_config) read, decltype(HfFormat::write_config) write,
                         std::vector<HfFormat::Module> own = {});

}  // namespace weft
