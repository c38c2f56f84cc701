#include "interop/tuning_choice.hpp"

#include <fnmatch.h>

#include <map>
#include <set>

#include "core/text.hpp"
#include "interop/hf_pairs.hpp"
#include "interop/tensor_place.hpp"
#include "model/model.hpp"
#include "tokenize/pattern.hpp"

namespace weft {
namespace {

constexpr const char* kAllTargets = "all-linear";

std::vector<Parameter> base_parameters(const ModelSpec& spec) {
  return parameters_of(without_tuning(spec));
}

std::string stored_name(const ModelSpec& spec, const Parameter& parameter) {
  const std::optional<HfFormat>& format = family_of(spec).hf;
  if (!format) return parameter.name;
  if (spec.encoder) return hf_pair_place(spec, parameter, format->body, nullptr).tensor;
  try {
    return hf_place(*format, parameter, format->body).tensor;
  } catch (const Error&) {
    return parameter.name;  // flags have given the model a part that its family lacks
  }
}

std::optional<Pattern> regex_of(const std::string& source) {
  try {
    return Pattern::regex(source, "");
  } catch (const InputError&) {
    return std::nullopt;  // the caller says that it matches nothing
  }
}

// Whether some run of the name's words fits the glob. So layers.1 is not layers.10, nor encoder encoder_attn.
bool has_words(const std::string& name, std::string glob) {
  if (glob.starts_with('.')) glob.erase(0, 1);
  if (glob.ends_with('.')) glob.pop_back();
  return fnmatch(("*." + glob + ".*").c_str(), ("." + name + ".").c_str(), 0) == 0;
}

// The `chosen` among `all`, with a general name wherever all that it stands for are chosen.
std::set<std::string> generalised(const std::vector<std::string>& all, const std::set<std::string>& chosen,
                                  std::string (*general)(const std::string&)) {
  std::set<std::string> not_everywhere;
  for (const std::string& name : all) {
    if (!chosen.contains(name)) not_everywhere.insert(general(name));
  }
  std::set<std::string> names;
  for (const std::string& name : chosen) names.insert(not_everywhere.contains(general(name)) ? name : general(name));
  return names;
}

// As Tuning lists them.
std::vector<std::string> shortened(const std::vector<std::string>& all, const std::set<std::string>& chosen) {
  std::vector<std::string> both_forms = all;
  std::ranges::transform(all, std::back_inserter(both_forms), in_any_expert);
  const std::set<std::string> names = generalised(both_forms, generalised(all, chosen, in_any_expert), in_any_block);
  return {names.begin(), names.end()};
}

std::vector<LinearModule> modules_with(const ModelSpec& spec, std::initializer_list<Role> roles) {
  std::vector<LinearModule> modules;
  for (const Parameter& parameter : base_parameters(spec)) {
    if (!parameter.is_bias() && std::ranges::count(roles, parameter.role) > 0)
      modules.push_back({module_of(parameter.name), module_of(stored_name(spec, parameter))});
  }
  return modules;
}

// For messages: those outside the blocks, and those of each stack's first, with its first expert.
std::string examples(const std::vector<std::string>& names) {
  std::set<std::string> seen;
  std::vector<std::string> shown;
  for (const std::string& name : names) {
    if (seen.insert(in_any_block(in_any_expert(name))).second) shown.push_back(name);
  }
  return join(shown, ", ");
}

std::vector<std::string> names_of(const std::vector<Parameter>& parameters) {
  std::vector<std::string> names;
  std::ranges::transform(parameters, std::back_inserter(names), &Parameter::name);
  return names;
}

// A pattern is read as a glob, and only if that finds nothing as a regular expression.
std::set<std::string> matching_parameters(const ModelSpec& spec, const std::vector<Parameter>& parameters,
                                          const std::vector<std::string>& patterns) {
  std::set<std::string> names;
  const auto take = [&](const std::function<bool(const std::string&)>& matches) {
    bool found = false;
    for (const Parameter& parameter : parameters) {
      if (!matches(parameter.name) && !matches(stored_name(spec, parameter))) continue;
      names.insert(parameter.name);
      found = true;
    }
    return found;
  };
  for (const std::string& pattern : patterns) {
    if (take([&](const std::string& name) { return has_words(name, pattern); })) continue;
    std::optional<Pattern> regex = regex_of(pattern);
    if (regex && take([&](const std::string& name) { return !regex->find_all(name).empty(); })) continue;
    throw InputError("--freeze {} matches no parameter{}. The names are like these: {}.", pattern,
                     spec.head.tied ? " (the head is the token table here)" : "", examples(names_of(parameters)));
  }
  return names;
}

void freeze(ModelSpec& spec, const std::vector<std::string>& patterns) {
  const std::vector<Parameter> parameters = base_parameters(spec);
  const std::set<std::string> frozen = matching_parameters(spec, parameters, patterns);
  if (std::ranges::all_of(parameters,
                          [&](const Parameter& each) { return each.frozen || frozen.contains(each.name); })) {
    throw InputError("--freeze {} leaves nothing to train. Narrow it. The names are like these: {}.",
                     join(patterns, ","), examples(names_of(parameters)));
  }
  spec.tuning.frozen = shortened(names_of(parameters), frozen);
}

std::set<std::string> matching_modules(const std::vector<LinearModule>& modules,
                                       const std::vector<std::string>& targets) {
  std::set<std::string> names;
  for (const std::string& target : targets) {
    bool found = false;
    for (const auto& [name, stored] : modules) {
      if (target != kAllTargets && !names_module(target, stored) && !names_module(target, name)) continue;
      names.insert(name);
      found = true;
    }
    if (found) continue;
    std::vector<std::string> first;
    for (const auto& [name, stored] : modules) {
      if (name.find(".layers.0.") != std::string::npos && std::ranges::count(first, stored) == 0)
        first.push_back(stored);
    }
    throw InputError("--lora-targets {} names no linear layer of a block. Give the ends of names like these: {}.",
                     target, join(first, ", "));
  }
  return names;
}

void refuse_experts(const ModelSpec& spec, const std::vector<std::string>& targets) {
  if (targets.empty()) return;
  for (const auto& [name, stored] : expert_modules(spec)) {
    for (const std::string& target : targets) {
      if (!names_module(target, stored) && !names_module(target, name)) continue;
      throw InputError(
          "--lora-targets {} names {}, but experts and routers take no adapter. Narrow it, or train them without "
          "--lora-rank and --freeze the rest.",
          target, stored);
    }
  }
}

// With an adapter, what --freeze matches gets none.
void adapt(ModelSpec& spec, const TuningOptions& options) {
  const Tuning start = spec.tuning;
  Tuning& tuning = spec.tuning;
  tuning.rank = options.lora_rank.value_or(start.rank);
  tuning.alpha = options.lora_alpha.value_or(start.alpha);
  tuning.dropout = static_cast<float>(options.lora_dropout.value_or(start.dropout));
  refuse_experts(spec, options.lora_targets);
  const std::set<std::string> named = matching_modules(linear_modules(spec), options.lora_targets);
  const std::set<std::string> frozen = matching_parameters(spec, base_parameters(spec), options.freeze);
  set_targets(spec, [&](const LinearModule& module) {
    const bool by_default = !start.has_adapter() || start.adapts(module.name);
    return (named.empty() ? by_default : named.contains(module.name)) && !frozen.contains(module.name + ".weight");
  });
  if (!start.has_adapter()) return;
  ModelSpec before = spec;
  before.tuning = start;
  if (const std::vector<std::string> changes = model_changes(before, spec); !changes.empty()) {
    throw InputError(
        "the start model has an adapter of its own: {}. To train that one further, leave out those flags. To train a "
        "new one on top, merge it first with `weft export --format hf`.",
        join(changes, "; "));
  }
}

}  // namespace

std::vector<LinearModule> linear_modules(const ModelSpec& spec) {
  return modules_with(spec, {Role::attention_input, Role::attention_output, Role::mlp_input, Role::mlp_output});
}

std::vector<LinearModule> expert_modules(const ModelSpec& spec) {
  return modules_with(spec, {Role::router, Role::expert_input, Role::expert_output});
}

bool names_module(const std::string& target, const std::string& name) {
  if (name == target || name.ends_with("." + target)) return true;
  if (target.find_first_of("*+?|[\\") == std::string::npos) return false;
  std::optional<Pattern> regex = regex_of("\\A(?:" + target + ")\\z");
  return regex && !regex->find_all(name).empty();
}

void set_targets(ModelSpec& spec, const std::function<bool(const LinearModule&)>& is_chosen) {
  Tuning& tuning = spec.tuning;
  const std::vector<LinearModule> modules = linear_modules(spec);
  std::vector<std::string> all;
  std::set<std::string> chosen;
  tuning.fuses_attention = tuning.fuses_mlp = false;
  for (size_t i = 0; i < modules.size(); ++i) {
    const auto& [name, stored] = modules[i];
    all.push_back(name);
    if (is_chosen(modules[i])) chosen.insert(name);
    if (i == 0 || modules[i - 1].stored != stored) continue;
    (name.ends_with(".fc1") ? tuning.fuses_mlp : tuning.fuses_attention) = true;
    if (chosen.contains(name) == chosen.contains(modules[i - 1].name)) continue;
    throw InputError(
        "{} and {} are one module in this family, so both or neither must have an adapter. In --lora-targets or "
        "--freeze, give its name, {}.",
        modules[i - 1].name, name, stored.substr(stored.rfind('.') + 1));
  }
  if (chosen.empty()) {
    throw InputError(
        "no layer is left for an adapter. Change --lora-targets or --freeze. The layers are like these: {}.",
        examples(all));
  }
  tuning.targets = shortened(all, chosen);
}

void apply_tuning(ModelSpec& spec, const TuningOptions& options) {
  spec.tuning.frozen.clear();
  if (options.lora_rank || spec.tuning.has_adapter()) return adapt(spec, options);
  if (options.lora_alpha || options.lora_dropout || !options.lora_targets.empty())
    throw InputError("--lora-alpha, --lora-dropout and --lora-targets need --lora-rank. Give it, or leave them out.");
  if (!options.freeze.empty()) freeze(spec, options.freeze);
}

}  // namespace weft
