#include "model/tuning.hpp"

#include <algorithm>

namespace weft {
namespace {

bool lists(const std::vector<std::string>& names, const std::string& name) {
  const std::string general = in_any_block(name);
  return std::ranges::any_of(names, [&](const std::string& each) { return each == general || each == name; });
}

}  // namespace

std::string in_any_block(const std::string& name) {
  constexpr std::string_view kBlocks = ".layers.";
  const size_t blocks = name.find(kBlocks);
  if (blocks == std::string::npos) return name;
  const size_t number = blocks + kBlocks.size();
  return std::string(name).replace(number, name.find('.', number) - number, "*");
}

bool Tuning::adapts(const std::string& module) const {
  return has_adapter() && module.find(".layers.") != std::string::npos && lists(targets, module);
}

bool Tuning::freezes(const std::string& base_parameter) const {
  return has_adapter() || (!frozen.empty() && lists(frozen, base_parameter));
}

std::string Tuning::a_of(const std::string& module) const {
  const std::string parent = module.substr(0, module.rfind('.'));
  if (fuses_attention && (module.ends_with(".self_attn.k_proj") || module.ends_with(".self_attn.v_proj")))
    return lora_a(parent + ".q_proj");
  return lora_a(fuses_mlp && module.ends_with(".fc1") ? parent + ".gate_proj" : module);
}

}  // namespace weft
