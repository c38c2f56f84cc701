#pragma once

#include <functional>
#include <optional>

#include "model/spec.hpp"

// From the names that users give, which may be Weft's or transformers', to a spec's Tuning.
namespace weft {

struct TuningOptions {
  std::optional<int64_t> lora_rank;
  std::optional<double> lora_alpha;
  std::optional<double> lora_dropout;
  std::vector<std::string> lora_targets;
  std::vector<std::string> freeze;
};

// A linear layer of a block.
struct LinearModule {
  std::string name;    // decoder.layers.3.self_attn.out_proj
  std::string stored;  // model.layers.3.self_attn.o_proj; the parts of a fused module have the same
};
std::vector<LinearModule> linear_modules(const ModelSpec& spec);

// The routers and the experts, which take no adapter and are not among those above.
std::vector<LinearModule> expert_modules(const ModelSpec& spec);

// As in PEFT: the target is the name's last words, or a regular expression for all of it.
bool names_module(const std::string& target, const std::string& name);

// Throws InputError if that chooses nothing, or only a part of a fused module.
void set_targets(ModelSpec& spec, const std::function<bool(const LinearModule&)>& is_chosen);

// `spec` comes with the start model's tuning. The run goes on with that one's adapter, but freezes only what the
// options say. Throws InputError, which names the flag.
void apply_tuning(ModelSpec& spec, const TuningOptions& options);

}  // namespace weft
