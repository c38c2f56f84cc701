// fairseq's transformers, for language modelling and translation. Weft's parameters have their names, so there is no
// table of weights.

#include <cmath>

#include "families/family.hpp"

namespace weft {
namespace {

// fairseq numbers positions from its padding id plus one.
StackSpec stack_of(const BlockSpec& block, float dropout = 0.1F, Positions positions = Positions::sinusoidal) {
  return {.embedding = {.positions = positions, .first_position = 2, .scaled = true, .dropout = dropout},
          .blocks = {block},
          .dropout = dropout};
}

ModelSpec language_model(const std::string& name, const StackSpec& decoder, const HeadSpec& head = {}) {
  return {"fairseq", "transformer_lm" + name, decoder, head};
}

// If the decoder `follows`, its widths are the encoder's, also when flags change those.
ModelSpec translation(const std::string& name, StackSpec both, bool follows = false) {
  both.max_positions = 1024;
  const StackSpec decoder = follows ? sized(both, std::ssize(both.blocks), 0, both.blocks[0].attention.heads) : both;
  return {"fairseq", "transformer" + name, decoder, {}, both};
}

std::vector<ModelSpec> archs() {
  const StackSpec post_norm = stack_of({.pre_norm = false});
  const StackSpec gpt = stack_of({.attention = {.dropout = 0.1F}, .mlp = {.activation = Activation::gelu}});
  const StackSpec gpt3 = stack_of({.mlp = {.activation = Activation::gelu}}, 0, Positions::learned);
  const HeadSpec tied{.tied = true};
  const auto big = [](const BlockSpec& block, float dropout) {
    return sized(stack_of(block, dropout), 6, 1024, 16, 4096);
  };
  StackSpec bare = sized(post_norm, 6, 512, 8, 2048);
  bare.embedding.width = 512;  // its tables stay that wide when its layers do not
  return {language_model("", bare, {512}),
          language_model("_big", sized(stack_of({}), 12, 1024, 16, 4096)),
          language_model("_gpt", sized(gpt, 12, 768, 12, 3072)),
          language_model("_gpt2_tiny", sized(gpt, 2, 64, 1, 64)),
          language_model("_gpt2_small", sized(gpt, 24, 1024, 16, 4096)),
          language_model("_gpt2_medium", sized(gpt, 36, 1280, 20, 5120)),
          language_model("_gpt2_big", sized(gpt, 48, 1600, 25, 6400)),
          language_model("_gpt3_small", sized(gpt3, 12, 768, 12), tied),
          language_model("_gpt3_medium", sized(gpt3, 24, 1024, 16), tied),
          language_model("_gpt3_large", sized(gpt3, 24, 1536, 16), tied),
          language_model("_gpt3_xl", sized(gpt3, 24, 2048, 32), tied),
          language_model("_gpt3_2_7", sized(gpt3, 32, 2560, 32), tied),
          language_model("_gpt3_6_7", sized(gpt3, 32, 4096, 32), tied),
          language_model("_gpt3_13", sized(gpt3, 40, 5120, 40), tied),
          language_model("_gpt3_175", sized(gpt3, 96, 12288, 96), tied),
          translation("", sized(post_norm, 6, 512, 8, 2048), true),
          translation("_wmt_en_de", sized(post_norm, 6, 512, 8, 2048), true),
          translation("_tiny", sized(post_norm, 2, 64, 2, 64), true),
          translation("_iwslt_de_en", sized(post_norm, 6, 512, 4, 1024)),
          translation("_vaswani_wmt_en_de_big", big({.pre_norm = false}, 0.3F)),
          translation("_vaswani_wmt_en_fr_big", big({.pre_norm = false}, 0.1F)),
          translation("_wmt_en_de_big", big({.pre_norm = false, .attention = {.dropout = 0.1F}}, 0.3F)),
          translation("_wmt_en_de_big_t2t", big({.attention = {.dropout = 0.1F}, .mlp = {.dropout = 0.1F}}, 0.3F))};
}

void check_fairseq(const ModelSpec& spec) {
  const int64_t width = spec.decoder.width;
  if (!spec.arch.starts_with("transformer_lm_gpt3")) return;
  if (spec.decoder.embedding.width == width && spec.head.width == width) return;
  throw InputError(
      "--arch {} ties --decoder-input-dim and --decoder-output-dim to --decoder-embed-dim ({}). Leave them out.",
      spec.arch, width);
}

Initializer fairseq_initializer(const ModelSpec& spec, const Parameter& parameter) {
  const double by_inputs = 1 / std::sqrt(static_cast<double>(parameter.inputs));
  switch (parameter.role) {
    case Role::attention_input: {
      const bool widths_differ =
          parameter.name.find(".encoder_attn.") != std::string::npos && spec.encoder->width != spec.decoder.width;
      if (parameter.is_bias()) return Initializer::uniform(by_inputs);
      return Initializer::xavier(parameter, widths_differ ? 1 : std::sqrt(0.5));
    }
    case Role::attention_output:
      return parameter.is_bias() ? Initializer::constant(0) : Initializer::xavier(parameter);
    case Role::mlp_input:
    case Role::mlp_output:
      return Initializer::uniform(by_inputs);  // PyTorch's default
    default:
      return Initializer::usual(parameter, by_inputs);
  }
}

}  // namespace

Family fairseq_family() {
  return {.name = "fairseq",
          .archs = archs(),
          .initializer = fairseq_initializer,
          .check = check_fairseq,
          .runs_in_fairseq = true,
          .eos_starts_prompts = true,
          .drops_long_samples = true,
          .has_spare_ids = false};
}

}  // namespace weft
