#include <array>

#include "core/text.hpp"
#include "model/config.hpp"

namespace weft {
namespace {

// What archs of one kind have in common, beyond their sizes.
enum class Style { bare, big, gpt, gpt3, openai };

struct Arch {
  const char* name;
  Style style;
  int64_t layers;
  int64_t width;
  int64_t ffn_width;  // 0: four times the width, also when that is overridden
  int64_t heads;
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
};

const Arch& find_arch(const std::string& name) {
  const auto* arch = std::ranges::find_if(kArchs, [&](const Arch& candidate) { return name == candidate.name; });
  if (arch != kArchs.end()) return *arch;
  throw InputError("{}. Choose from {}.", name.empty() ? "--arch is needed" : "--arch " + name + " is not known",
                   join(arch_names(), ", "));
}

ModelConfig defaults_of(Style style) {
  ModelConfig config;
  config.dropout = {.residual = 0.1F};
  switch (style) {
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
  }
  return config;
}

void check_size(const char* flag, int64_t value, int64_t least, int64_t most) {
  if (value < least || value > most) throw InputError("{} is {}, but must be from {} to {}.", flag, value, least, most);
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

ModelConfig configure_model(const ModelOptions& options, const Vocabulary& vocabulary, int64_t tokens_per_sample) {
  const Arch& arch = find_arch(options.arch);
  ModelConfig config = defaults_of(arch.style);
  config.arch = arch.name;
  config.vocabulary = vocabulary;
  config.layers = options.layers.value_or(arch.layers);
  config.width = options.width.value_or(arch.width);
  check_size("--decoder-embed-dim", config.width, 1, 1 << 20);
  config.ffn_width = options.ffn_width.value_or(arch.ffn_width > 0 ? arch.ffn_width : 4 * config.width);
  config.heads = options.heads.value_or(arch.heads);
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
  config.max_positions = options.max_positions.value_or(std::max(config.max_positions, tokens_per_sample));
  config.activation = options.activation.value_or(config.activation);
  if (options.learned_positions) config.positions = Positions::learned;
  if (options.no_positions) config.positions = Positions::none;
  config.pre_norm |= options.normalize_before;
  config.final_norm = config.pre_norm && !options.no_final_norm;
  config.embedding_norm = options.embedding_norm;
  config.scale_embedding &= !options.no_scale_embedding;
  config.tied |= options.tied;
  config.dropout = {static_cast<float>(options.dropout.value_or(config.dropout.residual)),
                    static_cast<float>(options.attention_dropout.value_or(config.dropout.attention)),
                    static_cast<float>(options.activation_dropout.value_or(config.dropout.activation))};
  check_config(config);
  return config;
}

void check_config(const ModelConfig& config) {
  check_size("--decoder-layers", config.layers, 1, 1 << 12);
  check_size("--decoder-embed-dim", config.width, 1, 1 << 20);
  check_size("--decoder-ffn-embed-dim", config.ffn_width, 1, 1 << 22);
  check_size("--decoder-attention-heads", config.heads, 1, 1 << 20);
  check_size("--decoder-input-dim", config.input_width, 1, 1 << 20);
  check_size("--decoder-output-dim", config.output_width, 1, 1 << 20);
  check_size("--max-target-positions", config.max_positions, 1, 1 << 24);
  check_size("the size of the vocabulary", config.vocabulary.size, 2, (int64_t{1} << 31) - 1);
  if (config.width % config.heads != 0) {
    throw InputError("--decoder-attention-heads {} does not divide --decoder-embed-dim {}. Change one of them.",
                     config.heads, config.width);
  }
  if (config.width / config.heads > kMaxHeadDim) {
    throw InputError("--decoder-attention-heads {} makes heads {} wide, and the limit is {}. Use more heads.",
                     config.heads, config.width / config.heads, kMaxHeadDim);
  }
  if (config.tied && config.input_width != config.output_width) {
    throw InputError(
        "--share-decoder-input-output-embed needs --decoder-input-dim ({}) to equal --decoder-output-dim "
        "({}).",
        config.input_width, config.output_width);
  }
}

}  // namespace weft
