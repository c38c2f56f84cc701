#include "model/config.hpp"

#include "core/limits.hpp"

namespace weft {
namespace {

void check_size(const std::string& flag, int64_t value, int64_t least, int64_t most) {
  if (value < least || value > most) throw InputError("{} is {}, but must be from {} to {}.", flag, value, least, most);
}

void check_stack(const StackConfig& stack, const std::string& side, const char* positions_flag) {
  const auto flag = [&](const char* name) { return fmt::format("--{}-{}", side, name); };
  check_size(flag("layers"), stack.layers, 1, limits::kLayers);
  check_size(flag("embed-dim"), stack.width, 1, limits::kWidth);
  check_size(flag("ffn-embed-dim"), stack.ffn_width, 1, limits::kInnerWidth);
  check_size(flag("attention-heads"), stack.heads, 1, limits::kWidth);
  check_size(flag("kv-heads"), stack.kv_heads, 1, stack.heads);
  check_size(flag("input-dim"), stack.input_width, 1, limits::kWidth);
  check_size(positions_flag, stack.max_positions, 1, limits::kSequenceTokens);
  check_size("the size of the vocabulary", stack.vocabulary.size, 2, limits::kVocabulary);
  check_size("the end-of-text id", stack.vocabulary.eos_id, 0, stack.vocabulary.size - 1);
  check_size("the padding id", stack.vocabulary.pad_id, -1, stack.vocabulary.size - 1);
  if (stack.head_dim < 1 || stack.head_dim > kMaxHeadDim) {
    throw InputError("{} {} makes heads {} wide, and the limit is {}. Use more heads.", flag("attention-heads"),
                     stack.heads, stack.head_dim, kMaxHeadDim);
  }
  check_size("the width of all heads together", stack.query_width(), 1, limits::kInnerWidth);
  if (stack.heads % stack.kv_heads != 0) {
    throw InputError("{} {} does not divide {} {}. Change one of them.", flag("kv-heads"), stack.kv_heads,
                     flag("attention-heads"), stack.heads);
  }
  if (stack.positions == Positions::rotary && stack.head_dim % 2 != 0) {
    throw InputError("{} {} makes heads {} wide, but rotary positions need an even width. Change it, or {}.",
                     flag("attention-heads"), stack.heads, stack.head_dim, flag("embed-dim"));
  }
}

// Flags and Hugging Face's configs have their own messages, so only a damaged file comes this far.
void check_reals(const ModelConfig& config) {
  const Rotary& rotary = config.rotary;
  const bool turns = rotary.theta >= 1 && rotary.factor >= 1 && rotary.low_frequency_factor > 0 &&
                     rotary.high_frequency_factor > rotary.low_frequency_factor && rotary.original_positions > 0;
  if (!turns || (config.encoder && config.encoder->positions == Positions::rotary)) {
    throw InputError("the model's rotary positions are impossible.");
  }
  if (config.norm_epsilon < 0 || config.norm_epsilon > 1) throw InputError("the model's norm epsilon is impossible.");
}

void check_sharing(const ModelConfig& config, const StackConfig& encoder) {
  if (encoder.vocabulary != config.vocabulary) {
    throw InputError(
        "--share-all-embeddings needs one dictionary for both languages, but they have {} and {} entries. Prepare the "
        "data with --joined-dictionary, or use --share-decoder-input-output-embed.",
        encoder.vocabulary.size, config.vocabulary.size);
  }
  if (encoder.input_width != config.input_width) {
    throw InputError("--share-all-embeddings needs --encoder-embed-dim ({}) to equal --decoder-embed-dim ({}).",
                     encoder.input_width, config.input_width);
  }
}

}  // namespace

void check_config(const ModelConfig& config) {
  if (config.encoder) check_stack(*config.encoder, "encoder", "--max-source-positions");
  check_stack(config, "decoder", "--max-target-positions");
  check_size("--decoder-output-dim", config.output_width, 1, limits::kWidth);
  check_reals(config);
  if (config.encoder && config.shared_embeddings) check_sharing(config, *config.encoder);
  if (config.window > 0 && config.max_positions > config.window) {
    throw InputError(
        "the model has a sliding_window of {} tokens, and Weft's attention has none. Lower "
        "--tokens-per-sample or --max-target-positions from {} to that.",
        config.window, config.max_positions);
  }
  if (config.tied && config.input_width != config.output_width) {
    throw InputError(
        "--share-decoder-input-output-embed needs --decoder-input-dim ({}) to equal --decoder-output-dim ({}).",
        config.input_width, config.output_width);
  }
}

}  // namespace weft
