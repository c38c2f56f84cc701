#include "interop/tensor_place.hpp"

#include <algorithm>
#include <string_view>

namespace weft {
namespace {

constexpr const char* kOutputTable = "decoder.output_projection.weight";

// decoder.[layers.N.][experts.X.]MODULE.LEAF
struct NameParts {
  std::string layer;  // each number is empty if the name has none
  std::string expert;
  std::string module;  // with "experts.*." if it is an expert's
  std::string leaf;    // with its dot

  explicit NameParts(std::string_view name) {
    const auto take_word = [&name] {
      const std::string_view word = name.substr(0, name.find('.'));
      name.remove_prefix(word.size() + 1);
      return word;
    };
    const auto take_number = [&](std::string_view list) {
      if (!name.starts_with(list)) return std::string_view();
      take_word();
      return take_word();
    };
    take_word();
    layer = take_number("layers.");
    expert = take_number("experts.");
    module = fmt::format("{}{}", expert.empty() ? "" : "experts.*.", name.substr(0, name.rfind('.')));
    leaf = name.substr(name.rfind('.'));
  }
};

}  // namespace

std::vector<std::string> fairseq_aliases(const ModelSpec& spec) {
  std::vector<std::string> names;
  if (spec.head.tied) names.emplace_back(kOutputTable);
  if (spec.shared_embeddings) names.emplace_back("encoder.embed_tokens.weight");
  return names;
}

TensorPlace hf_place(const HfFormat& format, const Parameter& parameter, const std::string& body_prefix) {
  if (parameter.name == kOutputTable) return {format.output_table, parameter.shape};
  const NameParts name(parameter.name);
  const auto module = std::ranges::find(format.modules, std::string_view(name.module), &HfFormat::Module::weft);
  if (module == format.modules.end()) throw Error("transformers has no place for {}.", parameter.name);
  const std::string block = name.layer.empty() ? "" : format.blocks + name.layer + ".";
  std::string stored(module->stored);
  if (!name.expert.empty()) stored.replace(stored.find('*'), 1, name.expert);

  TensorPlace place{body_prefix + block + stored + name.leaf, parameter.shape};
  if (module->fusion != HfFormat::Fusion::none) {
    place.first_row = parameter.first_row;
    place.shape[0] = parameter.stacked_rows;
  }
  if (module->fusion == HfFormat::Fusion::by_head) {
    const int64_t heads = parameter.shape[0] / parameter.head_dim;
    place.first_row /= heads;
    place.run = parameter.head_dim;
    place.period = parameter.stacked_rows / heads;
  }
  place.transposed = format.transposed && !block.empty() && place.shape.size() == 2;
  if (place.transposed) std::ranges::reverse(place.shape);
  return place;
}

std::optional<TensorPlace> hf_fused_place(const ModelSpec& spec, const Parameter& parameter,
                                          const std::string& body_prefix) {
  const NameParts name(parameter.name);
  const std::string mlp = fmt::format("{}layers.{}.mlp.", body_prefix, name.layer);
  if (name.module == "router") return TensorPlace{mlp + "gate" + name.leaf, parameter.shape};
  if (name.expert.empty()) return std::nullopt;
  const bool is_down = parameter.role == Role::expert_output;
  const int64_t rows = parameter.shape[0] * (is_down ? 1 : 2);  // of each expert
  return TensorPlace{mlp + (is_down ? "experts.down_proj" : "experts.gate_up_proj"),
                     {spec.decoder.experts(), rows, parameter.shape[1]},
                     std::stol(name.expert) * rows + (name.module.ends_with("fc1") ? rows / 2 : 0)};
}

}  // namespace weft
