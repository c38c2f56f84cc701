#include <array>

#include "core/text.hpp"
#include "model/config.hpp"

namespace weft {
namespace {

// What archs of one kind have in common, beyond their sizes.
enum class Style { bare, big, gpt, gpt3, openai, llama, translation };

struct Arch {
  const char* name;
  Style style;
  int64_t layers;
  int64_t width;
  int64_t ffn_width;  // 0: follows the width, also when that is overridden
  int64_t heads;
  // Only for translation, where the sizes are those of both sides.
  DropoutRates dropout = {.residual = 0.1F};
  bool pre_norm = false;
  bool decoder_follows = false;  // the decoder's widths are the encoder's, also when those are overridden
};

constexpr std::array kArchs{
    Arch{"transformer_lm", Style::bare, 6, 512, 2048, 8},
    Arch{"transformer_lm_big", Style::big, 12, 1024, 4096, 16},
    Arch{"transformer_lm_gpt", Style::gpt, 12, 768, 3072, 12},
    Arch{"transformer_lm_gpt2_tiny", Style::gpt, 2, 64, 64, 1},
    Arch{"transformer_lm_gpt2_small", Style::gpt, 24, 1024, 4096, 16},
    Arch{"transformer_lm_gpt2_medium", Style::gpt, 36, 1280, 5120, 20},
    Arch{"transformer_lm_gpt2_big", Style::gpt, 48, 1600, 6400, 25},
    Arch{"transformer_lm_gpt3_small", Style::gpt3, 12, 768, 0, 12},
    Arch{"transformer_lm_gpt3_medium", Style::gpt3, 24, 1024, 0, 16},
    Arch{"transformer_lm_gpt3_large", Style::gpt3, 24, 1536, 0, 16},
    Arch{"transformer_lm_gpt3_xl", Style::gpt3, 24, 2048, 0, 32},
    Arch{"transformer_lm_gpt3_2_7", Style::gpt3, 32, 2560, 0, 32},
    Arch{"transformer_lm_gpt3_6_7", Style::gpt3, 32, 4096, 0, 32},
    Arch{"transformer_lm_gpt3_13", Style::gpt3, 40, 5120, 0, 40},
    Arch{"transformer_lm_gpt3_175", Style::gpt3, 96, 12288, 0, 96},
    Arch{"gpt2", Style::openai, 12, 768, 0, 12},
    Arch{"gpt2_medium", Style::openai, 24, 1024, 0, 16},
    Arch{"gpt2_large", Style::openai, 36, 1280, 0, 20},
    Arch{"gpt2_xl", Style::openai, 48, 1600, 0, 25},
    Arch{"llama", Style::llama, 32, 4096, 0, 32},
    Arch{"transformer", Style::translation, 6, 512, 2048, 8, {0.1F}, false, true},
    Arch{"transformer_wmt_en_de", Style::translation, 6, 512, 2048, 8, {0.1F}, false, true},
    Arch{"transformer_tiny", Style::translation, 2, 64, 64, 2, {0.1F}, false, true},
    Arch{"transformer_iwslt_de_en", Style::translation, 6, 512, 1024, 4},
    Arch{"transformer_vaswani_wmt_en_de_big", Style::translation, 6, 1024, 4096, 16, {0.3F}},
    Arch{"transformer_vaswani_wmt_en_fr_big", Style::translation, 6, 1024, 4096, 16},
    Arch{"transformer_wmt_en_de_big", Style::translation, 6, 1024, 4096, 16, {0.3F, 0.1F}},
    Arch{"transformer_wmt_en_de_big_t2t", Style::translation, 6, 1024, 4096, 16, {0.3F, 0.1F, 0.1F}, true},
};

constexpr int64_t kTranslationPositions = 1024;

const Arch& find_arch(const std::string& name) {
  const auto* arch = std::ranges::find_if(kArchs, [&](const Arch& candidate) { return name == candidate.name; });
  if (arch != kArchs.end()) return *arch;
  throw InputError("{}. Choose from {}.", name.empty() ? "--arch is needed" : "--arch " + name + " is not known",
                   join(arch_names(), ", "));
}

ModelConfig defaults_of(const Arch& arch) {
  ModelConfig config;
  config.dropout = {.residual = 0.1F};
  switch (arch.style) {
    case Style::bare:
      config.pre_norm = false;
      break;
    case Style::big:
      break;
    case Style::gpt:
      config.activation = Activation::gelu;
      config.dropout.attention = 0.1F;
      break;
    case Style::gpt3:
      config.activation = Activation::gelu;
      config.positions = Positions::learned;
      config.tied = true;
      config.dropout = {};
      break;
    case Style::openai:
      config.family = Family::gpt2;
      config.activation = Activation::gelu_tanh;
      config.positions = Positions::learned;
      config.max_positions = 1024;
      config.scale_embedding = false;
      config.tied = true;
      config.dropout.attention = 0.1F;
      break;
    case Style::llama:
      config.family = Family::llama;
      config.gated = true;
      config.biases = false;
      config.norm = NormKind::rms;
      config.positions = Positions::rotary;
      config.scale_embedding = false;
      config.dropout = {};
      break;
    case Style::translation:
      config.pre_norm = arch.pre_norm;
      config.dropout = arch.dropout;
      break;
  }
  return config;
}

// A gated layer has three matrices, so it is two thirds as wide for the same size.
int64_t ffn_width_of(const Arch& arch, int64_t width) {
  if (arch.ffn_width > 0) return arch.ffn_width;
  return arch.style == Style::llama ? round_up(8 * width / 3, 256) : 4 * width;
}

StackConfig configure_encoder(const Arch& arch, const ModelOptions& model, const Vocabulary& vocabulary) {
  const EncoderOptions& options = model.encoder;
  StackConfig encoder{.vocabulary = vocabulary,
                      .layers = options.layers.value_or(arch.layers),
                      .width = options.width.value_or(arch.width),
                      .ffn_width = options.ffn_width.value_or(arch.ffn_width),
                      .heads = options.heads.value_or(arch.heads),
                      .max_positions = options.max_positions.value_or(kTranslationPositions),
                      .pre_norm = arch.pre_norm || options.normalize_before};
  encoder.kv_heads = encoder.heads;
  encoder.head_dim = encoder.width / std::max<int64_t>(encoder.heads, 1);
  encoder.input_width = encoder.width;
  encoder.final_norm = encoder.pre_norm;
  if (options.learned_positions) encoder.positions = Positions::learned;
  if (model.no_positions) encoder.positions = Positions::none;
  return encoder;
}

void check_heads_divide(const ModelConfig& config) {
  const auto check = [](const char* side, const StackConfig& stack) {
    if (stack.heads < 1 || stack.width % stack.heads == 0) return;
    throw InputError("--{0}-attention-heads {1} does not divide --{0}-embed-dim {2}. Change one of them.", side,
                     stack.heads, stack.width);
  };
  if (config.encoder) check("encoder", *config.encoder);
  check("decoder", config);
}

}  // namespace

std::vector<std::string> arch_names() {
  std::vector<std::string> names(kArchs.size());
  std::ranges::transform(kArchs, names.begin(), &Arch::name);
  return names;
}

Names<Activation> activation_names() {
  return {{{"relu", Activation::relu},
           {"gelu", Activation::gelu},
           {"gelu_accurate", Activation::gelu_tanh},
           {"gelu_fast", Activation::gelu_tanh}}};
}

bool is_translation_arch(const std::string& name) {
  return std::ranges::any_of(kArchs,
                             [&](const Arch& arch) { return name == arch.name && arch.style == Style::translation; });
}

ModelConfig configure_model(const ModelOptions& options, const Vocabulary& vocabulary, int64_t tokens_per_sample,
                            const std::optional<Vocabulary>& source) {
  const Arch& arch = find_arch(options.arch);
  ModelConfig config = defaults_of(arch);
  config.arch = arch.name;
  config.vocabulary = vocabulary;
  if (arch.style == Style::translation) {
    config.encoder = configure_encoder(arch, options, source.value_or(vocabulary));
    config.shared_embeddings = options.share_all_embeddings;
  }
  config.layers = options.layers.value_or(arch.layers);
  config.width = options.width.value_or(arch.decoder_follows ? config.encoder->width : arch.width);
  config.ffn_width =
      options.ffn_width.value_or(arch.decoder_follows ? config.encoder->ffn_width : ffn_width_of(arch, config.width));
  config.heads = options.heads.value_or(arch.heads);
  config.kv_heads = options.kv_heads.value_or(config.heads);
  config.head_dim = config.width / std::max<int64_t>(config.heads, 1);
  // As in fairseq, the bare arch's tables stay 512 wide when its layers do not.
  const int64_t table_width = arch.style == Style::bare ? arch.width : config.width;
  config.input_width = options.input_width.value_or(table_width);
  config.output_width = options.output_width.value_or(table_width);
  if (arch.style == Style::gpt3 && (config.input_width != config.width || config.output_width != config.width)) {
    throw InputError(
        "--arch {} ties --decoder-input-dim and --decoder-output-dim to --decoder-embed-dim ({}). Leave "
        "them out.",
        arch.name, config.width);
  }
  config.max_positions = options.max_positions.value_or(
      config.encoder ? kTranslationPositions : std::max(config.max_positions, tokens_per_sample));
  config.rotary.theta = options.rope_theta.value_or(config.rotary.theta);
  config.activation = options.activation.value_or(config.activation);
  if (options.learned_positions) config.positions = Positions::learned;
  if (options.no_positions) config.positions = Positions::none;
  config.pre_norm |= options.normalize_before;
  config.final_norm = config.pre_norm && !options.no_final_norm;
  config.embedding_norm = options.embedding_norm;
  config.scale_embedding &= !options.no_scale_embedding;
  config.tied |= options.tied || config.shared_embeddings;
  config.dropout = {static_cast<float>(options.dropout.value_or(config.dropout.residual)),
                    static_cast<float>(options.attention_dropout.value_or(config.dropout.attention)),
                    static_cast<float>(options.activation_dropout.value_or(config.dropout.activation))};
  check_heads_divide(config);
  check_config(config);
  return config;
}

}  // namespace weft
