#include "interop/peft_config.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include "core/limits.hpp"
#include "core/text.hpp"
#include "families/family.hpp"
#include "interop/tuning_choice.hpp"
#include "tokenize/json_files.hpp"
#include "tokenize/pattern.hpp"

namespace weft {
namespace {

using Json = nlohmann::json;

constexpr const char* kMerge = ". Merge the adapter with PEFT's merge_and_unload, and use that model";

// The keys that are read here, and those that change nothing in an adapter that passes the other checks.
constexpr std::array kKnownKeys{"auto_mapping",
                                "base_model_name_or_path",
                                "bias",
                                "ensure_weight_tying",
                                "eva_config",
                                "exclude_modules",
                                "fan_in_fan_out",
                                "inference_mode",
                                "init_lora_weights",
                                "layers_pattern",
                                "layers_to_transform",
                                "lora_alpha",
                                "lora_dropout",
                                "megatron_core",
                                "peft_type",
                                "peft_version",
                                "qalora_group_size",
                                "r",
                                "revision",
                                "runtime_config",
                                "target_modules",
                                "task_type",
                                "use_rslora"};

// The others, such as PiSSA, change the base's weights when PEFT loads the adapter.
constexpr std::array kPlainStarts{"gaussian", "eva", "orthogonal"};

const char* task_of(const ModelSpec& spec) {
  return spec.encoder ? "SEQ_2_SEQ_LM" : "CAUSAL_LM";
}

// PEFT takes one value for a list of one.
Json list_of(const ConfigKeys& keys, const char* key, bool (Json::*is_item)() const noexcept, const char* items) {
  if (!keys.has(key)) return Json::array();
  Json list = keys[key].is_array() ? keys[key] : Json::array({keys[key]});
  for (const Json& item : list) {
    if (!(item.*is_item)()) keys.refuse(key, fmt::format("must be a list of {}", items));
  }
  return list;
}

Pattern regex_in(const ConfigKeys& keys, const char* key, const std::string& source) {
  try {
    return Pattern::regex(source, key);
  } catch (const InputError&) {
    keys.refuse(key, "must be a regular expression");
  }
}

// A string is a regular expression for the whole name, and a list has the last words of names.
bool selects(const ConfigKeys& keys, const char* key, const std::string& module) {
  if (keys.has(key) && keys[key].is_string())
    return !regex_in(keys, key, "\\A(?:" + keys.word(key, "") + ")\\z").find_all(module).empty();
  const Json names = list_of(keys, key, &Json::is_string, "names");
  return std::any_of(names.begin(), names.end(),
                     [&](const Json& name) { return ("." + module).ends_with("." + name.get<std::string>()); });
}

bool is_in_chosen_layer(const ConfigKeys& keys, const std::string& module) {
  const Json layers = list_of(keys, "layers_to_transform", &Json::is_number_integer, "whole numbers");
  if (layers.empty()) return true;
  std::vector<std::string> stacks = list_of(keys, "layers_pattern", &Json::is_string, "names");
  std::erase(stacks, "");
  const std::string stack = stacks.empty() ? "[^.]*" : join(stacks, "|");
  return std::any_of(layers.begin(), layers.end(), [&](const Json& layer) {
    if (module.find("." + layer.dump() + ".") == std::string::npos) return false;  // which spares most patterns
    const std::string source = fmt::format(R"((?:\A|\.)(?:{})\.{}\.)", stack, layer.dump());
    return !regex_in(keys, "layers_pattern", source).find_all(module).empty();
  });
}

bool is_target(const ConfigKeys& keys, const std::string& module) {
  if (selects(keys, "exclude_modules", module)) return false;
  const Json& targets = keys["target_modules"];
  if (targets == "all-linear") return true;
  if (!selects(keys, "target_modules", module)) return false;
  const bool is_named_in_full = targets.is_string() || std::count(targets.begin(), targets.end(), Json(module)) > 0;
  return is_named_in_full || is_in_chosen_layer(keys, module);
}

// A module's last word, if that names no module without an adapter. Some servers take only those.
std::set<std::string> target_names(const ModelSpec& spec) {
  const auto last_word = [](const std::string& name) { return name.substr(name.rfind('.') + 1); };
  const std::vector<LinearModule> modules = linear_modules(spec);
  std::set<std::string> ambiguous;
  for (const auto& [name, stored] : modules) {
    if (!spec.tuning.adapts(name)) ambiguous.insert(last_word(stored));
  }
  for (const LinearModule& module : expert_modules(spec)) ambiguous.insert(last_word(module.stored));
  std::set<std::string> names;
  for (const auto& [name, stored] : modules) {
    if (spec.tuning.adapts(name)) names.insert(ambiguous.contains(last_word(stored)) ? stored : last_word(stored));
  }
  return names;
}

}  // namespace

// Each of PEFT's variants is off when its key is false or empty, so those of later releases are refused too.
PeftConfig::PeftConfig(const Path& folder)
    : file_((folder / kAdapterConfig).string()), json_(parse_object(read_text_file(file_), file_)) {
  const ConfigKeys config = keys();
  const std::string only_lora = std::string("Weft has only plain LoRA") + kMerge;
  if (config.word("peft_type", "") != "LORA") config.refuse("peft_type", only_lora);
  if (config.word("bias", "none") != "none") config.refuse("bias", only_lora);
  for (const auto& [key, value] : json_.items()) {
    if (std::ranges::count(kKnownKeys, key) == 0 && !value.empty() && value != false) config.refuse(key, only_lora);
  }
  constexpr const char* kStart = "init_lora_weights";
  if (config.has(kStart) && !config[kStart].is_boolean() &&
      std::ranges::count(kPlainStarts, config.word(kStart, "")) == 0)
    config.refuse(kStart, only_lora);
  if (!config.has("target_modules")) config.refuse("target_modules", "must name the modules that have an adapter");
}

void PeftConfig::apply_to(ModelSpec& spec) const {
  const ConfigKeys config = keys();
  if (config.word("task_type", task_of(spec)) != task_of(spec))
    config.refuse("task_type", fmt::format("Weft runs this base only as {}", task_of(spec)));
  const int64_t rank = config.integer("r", 8, 1, limits::kWidth);
  // rsLoRA divides alpha by the root of the rank.
  const double factor = config.flag("use_rslora", false) ? std::sqrt(static_cast<double>(rank)) : 1;
  spec.tuning = {.rank = rank,
                 .alpha = factor * config.real("lora_alpha", 8, 1e-9, 1e9 / factor),
                 .dropout = config.rate("lora_dropout", 0)};
  for (const LinearModule& module : expert_modules(spec)) {
    if (is_target(config, module.stored))
      config.refuse("target_modules", fmt::format("Weft has no adapter for {}{}", module.stored, kMerge));
  }
  std::set<std::string> chosen;
  for (const LinearModule& module : linear_modules(spec)) {
    if (is_target(config, module.stored)) chosen.insert(module.name);
  }
  if (chosen.empty())
    config.refuse("target_modules", "that leaves no linear layer of this base's blocks. Check the base");
  set_targets(spec, [&](const LinearModule& module) { return chosen.contains(module.name); });
}

std::string write_peft_config(const ModelSpec& spec, const std::string& base) {
  const Tuning& tuning = spec.tuning;
  const bool is_whole = tuning.alpha == std::floor(tuning.alpha);
  const Json config{{"peft_type", "LORA"},
                    {"task_type", task_of(spec)},
                    {"base_model_name_or_path", base},
                    {"r", tuning.rank},
                    {"lora_alpha", is_whole ? Json(static_cast<int64_t>(tuning.alpha)) : Json(tuning.alpha)},
                    {"lora_dropout", as_written(tuning.dropout)},
                    {"target_modules", target_names(spec)},
                    {"bias", "none"},
                    {"fan_in_fan_out", family_of(spec).hf.value().transposed},
                    {"inference_mode", true}};
  return config.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace weft
