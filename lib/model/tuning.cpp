#include "model/tuning.hpp"

#include <algorithm>
#include <array>

namespace weft {
namespace {

bool lists(const std::vector<std::string>& names, const std::string& name) {
  const std::array forms{name, in_any_block(name), in_any_expert(name), in_any_block(in_any_expert(name))};
  return std::ranges::find_first_of(names, forms) != names.end();
}

std::string with_any_number(const std::string& name, std::string_view list) {
  const size_t found = name.find(list);
  if (found == std::string::npos) return name;
  const size_t number = found + list.size();
  return std::string(name).replace(number, name.find('.', number) - number, "*");
}

}  // namespace

std::string in_any_block(const std::string& name) {
  return with_any_number(name, ".layers.");
}

std::string in_any_expert(const std::string& name) {
  return with_any_number(name, ".experts.");
}

bool Tuning::adapts(const std::string& module) const {
  return has_adapter() && module.find(".layers.") != std::string::npos && lists(targets, module);
}

bool Tuning::freezes(const std::string& base_parameter) const {
  return has_adapter() || (!frozen.empty() && lists(frozen, base_parameter));
}

std::string Tuning::owner_of_a(const std::string& module) const {
  const std::string parent = module.substr(0, module.rfind('.'));
  if (fuses_attention && (module.ends_with(".self_attn.k_proj") || module.ends_with(".self_attn.v_proj")))
    return parent + ".q_proj";
  return fuses_mlp && module.ends_with(".fc1") ? parent + ".gate_proj" : module;
}

std::string Tuning::a_of(const std::string& module) const {
  return lora_a(owner_of_a(module));
}

}  // namespace weft
