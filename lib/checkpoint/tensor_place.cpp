#include "checkpoint/tensor_place.hpp"

#include <algorithm>
#include <array>
#include <string_view>

#include "model/model.hpp"

namespace weft {
namespace {

struct Module {
  std::string_view weft;
  std::string_view gpt2;
  std::string_view llama;
  int64_t third = -1;  // of GPT-2's fused projection
};

constexpr std::array kModules{
    Module{"embed_tokens", "wte", "embed_tokens"},
    Module{"embed_positions", "wpe", ""},
    Module{"layer_norm", "ln_f", "norm"},
    Module{"self_attn_layer_norm", "ln_1", "input_layernorm"},
    Module{"self_attn.q_proj", "attn.c_attn", "self_attn.q_proj", 0},
    Module{"self_attn.k_proj", "attn.c_attn", "self_attn.k_proj", 1},
    Module{"self_attn.v_proj", "attn.c_attn", "self_attn.v_proj", 2},
    Module{"self_attn.out_proj", "attn.c_proj", "self_attn.o_proj"},
    Module{"final_layer_norm", "ln_2", "post_attention_layernorm"},
    Module{"gate_proj", "", "mlp.gate_proj"},
    Module{"fc1", "mlp.c_fc", "mlp.up_proj"},
    Module{"fc2", "mlp.c_proj", "mlp.down_proj"},
};

constexpr const char* kOutputTable = "decoder.output_projection.weight";

}  // namespace

std::vector<Parameter> parameters_of(const ModelConfig& config) {
  const std::unique_ptr<Device> device = open_cpu_device(1);
  Arena counter;
  return Model(config, {.mode = Mode::evaluate, .limits = {1, 1, 1}}, *device, counter).layout().parameters();
}

int64_t row_size(const Parameter& parameter) {
  return parameter.shape.size() == 2 ? parameter.shape[1] : 1;
}

std::vector<std::string> fairseq_aliases(const ModelConfig& config) {
  std::vector<std::string> names;
  if (config.tied) names.emplace_back(kOutputTable);
  if (config.shared_embeddings) names.emplace_back("encoder.embed_tokens.weight");
  return names;
}

std::string hf_body_prefix(const ModelConfig& config) {
  return config.family == Family::gpt2 ? "transformer." : "model.";
}

TensorPlace hf_place(const ModelConfig& config, const Parameter& parameter, const std::string& body_prefix) {
  if (parameter.name == kOutputTable) return {kHfOutputTable, parameter.shape};

  // decoder.[layers.N.]MODULE.LEAF
  const bool gpt2 = config.family == Family::gpt2;
  std::string_view name = parameter.name;
  const auto take_word = [&name] {
    const std::string_view word = name.substr(0, name.find('.') + 1);
    name.remove_prefix(word.size());
    return word;
  };
  take_word();
  std::string block;
  if (name.starts_with("layers.")) {
    take_word();
    block = fmt::format("{}.{}", gpt2 ? "h" : "layers", take_word());
  }
  const size_t leaf = name.rfind('.');
  const auto* module = std::ranges::find(kModules, name.substr(0, leaf), &Module::weft);
  if (module == kModules.end()) throw Error("transformers has no place for {}.", parameter.name);

  TensorPlace place{fmt::format("{}{}{}{}", body_prefix, block, gpt2 ? module->gpt2 : module->llama, name.substr(leaf)),
                    parameter.shape};
  if (!gpt2) return place;
  if (module->third >= 0) {
    place.first_row = module->third * place.shape[0];
    place.shape[0] *= 3;
  }
  place.transposed = !block.empty() && place.shape.size() == 2;  // its Conv1D layers are [In, Out]
  if (place.transposed) std::ranges::reverse(place.shape);
  return place;
}

}  // namespace weft
