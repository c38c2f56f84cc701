#include "model/spec.hpp"

#include <algorithm>

#include "core/limits.hpp"
#include "model/fields.hpp"

namespace weft {
namespace {

void complete(StackSpec& stack, const char* side, int64_t mlp_width) {
  if (stack.embedding.width == 0) stack.embedding.width = stack.width;
  stack.final_norm &= stack.blocks.back().pre_norm;
  for (BlockSpec& block : stack.blocks) {
    AttentionSpec& attention = block.attention;
    MlpSpec& mlp = block.mlp;
    if (mlp.width == 0) mlp.width = mlp_width;
    if (mlp.width == 0) mlp.width = mlp.gated ? round_up(8 * stack.width / 3, 256) : 4 * stack.width;
    if (attention.kv_heads == 0) attention.kv_heads = attention.heads;
    if (attention.head_dim > 0) continue;
    if (stack.width % attention.heads != 0) {
      throw InputError("--{0}-attention-heads {1} does not divide --{0}-embed-dim {2}. Change one of them.", side,
                       attention.heads, stack.width);
    }
    attention.head_dim = stack.width / attention.heads;
  }
}

void check_rotary(const Rotary& rotary, int64_t frequencies, int64_t short_length) {
  if (rotary.high_frequency_factor <= rotary.low_frequency_factor) {
    throw InputError("rotary high frequency factor is {}, but must be above the low one, {}.",
                     rotary.high_frequency_factor, rotary.low_frequency_factor);
  }
  if (rotary.scaling == RotaryScaling::yarn && rotary.theta == 1)
    throw InputError("--rope-scaling yarn needs a --rope-theta above 1.");
  const bool is_longrope = rotary.scaling == RotaryScaling::longrope;
  if (is_longrope && frequencies > 0 &&
      (std::ssize(rotary.short_factors) != frequencies || std::ssize(rotary.long_factors) != frequencies))
    throw InputError("--rope-scaling longrope needs two lists of {} factors, from a model's config.json.", frequencies);
  if (short_length != (is_longrope ? rotary.original_positions : 0) || short_length == 1)
    throw InputError("LongRoPE needs the same original positions in every layer, and at least 2.");
}

void check_attention(const AttentionSpec& attention, const StackSpec& stack, const char* side) {
  const auto heads = [&] { return fmt::format("--{}-attention-heads {}", side, attention.heads); };
  if (attention.head_dim > kMaxHeadDim) {
    if (attention.query_width() != stack.width)
      throw InputError("--{}-head-dim is {}, and the limit is {}. Lower it.", side, attention.head_dim, kMaxHeadDim);
    throw InputError("{} makes heads {} wide, and the limit is {}. Use more heads.", heads(), attention.head_dim,
                     kMaxHeadDim);
  }
  if (attention.query_width() > limits::kInnerWidth) {
    throw InputError("{} makes the heads {} wide together, and the limit is {}. Use fewer heads.", heads(),
                     attention.query_width(), limits::kInnerWidth);
  }
  if (attention.heads % attention.kv_heads != 0)
    throw InputError("--{}-kv-heads {} does not divide {}. Change one of them.", side, attention.kv_heads, heads());
  if (stack.embedding.positions != Positions::rotary) return;
  if (attention.rotary_width() % 2 != 0) {
    throw InputError(
        "{} makes heads {} wide, but rotary positions need an even width, and would turn {}. Change it, or "
        "--{}-embed-dim.",
        heads(), attention.head_dim, attention.rotary_width(), side);
  }
  check_rotary(attention.rotary, attention.rotary_width() / 2, stack.short_length());
}

void check_experts(const BlockSpec& block, const StackSpec& stack, bool translates) {
  const ExpertsSpec& experts = block.experts;
  if (experts.active > experts.count)
    throw InputError("--active-experts {} is more than --experts {}. Change one of them.", experts.active,
                     experts.count);
  if (experts.count != stack.experts())
    throw InputError("blocks have {} and {} experts, but must have the same number.", stack.experts(), experts.count);
  if (experts.count * std::ssize(stack.blocks) > limits::kExpertsInModel) {
    throw InputError("--experts {} times --decoder-layers {} is past the limit of {}. Lower one of them.",
                     experts.count, stack.blocks.size(), limits::kExpertsInModel);
  }
  if (block.mlp.dropout > 0) throw InputError("experts have no --activation-dropout. Leave it out.");
  if (translates || !block.mlp.gated || block.has_mlp_biases() || !block.pre_norm || block.parallel ||
      block.norms != BranchNorms::input) {
    throw InputError("experts need a language model with pre-norm, serial branches, and a gated MLP with no biases.");
  }
}

void check_block(const BlockSpec& block, const StackSpec& stack, const char* side, bool translates) {
  check_attention(block.attention, stack, side);
  if (block.experts.present()) check_experts(block, stack, translates);
  if (!block.pre_norm && (block.parallel || block.norms != BranchNorms::input))
    throw InputError("a block with post-norm has neither parallel branches nor norms after them.");
  if (translates && (block.parallel || block.attention.window > 0 || stack.short_length() > 0))
    throw InputError("only a language model has parallel branches, sliding windows or LongRoPE.");
}

void check_sharing(const StackSpec& encoder, const StackSpec& decoder) {
  if (encoder.vocabulary != decoder.vocabulary) {
    throw InputError(
        "--share-all-embeddings needs one dictionary for both languages, but they have {} and {} entries. Prepare the "
        "data with --joined-dictionary, or use --share-decoder-input-output-embed.",
        encoder.vocabulary.size, decoder.vocabulary.size);
  }
  if (encoder.embedding.width != decoder.embedding.width) {
    throw InputError("--share-all-embeddings needs --encoder-embed-dim ({}) to equal --decoder-embed-dim ({}).",
                     encoder.embedding.width, decoder.embedding.width);
  }
}

// Modules that share an A have an adapter together, or not at all.
void check_fused_adapters(const Tuning& tuning, const StackSpec& stack, const char* side) {
  for (size_t layer = 0; tuning.has_adapter() && layer < stack.blocks.size(); ++layer) {
    for (const char* name : {"self_attn.k_proj", "self_attn.v_proj", "fc1"}) {
      const std::string module = fmt::format("{}.layers.{}.{}", side, layer, name);
      const std::string owner = tuning.owner_of_a(module);
      const bool owner_exists = stack.blocks[layer].mlp.gated || !owner.ends_with(".gate_proj");
      if (tuning.adapts(module) == (owner_exists && tuning.adapts(owner))) continue;
      throw InputError("--lora-targets has only a part of a fused module. Name both {} and {}, or neither.", owner,
                       module);
    }
  }
}

}  // namespace

int64_t StackSpec::short_length() const {
  const Rotary& rotary = blocks.front().attention.rotary;
  const bool applies = embedding.positions == Positions::rotary && rotary.scaling == RotaryScaling::longrope;
  return applies ? rotary.original_positions : 0;
}

int64_t StackSpec::experts() const {
  const auto first = std::ranges::find_if(blocks, &ExpertsSpec::present, &BlockSpec::experts);
  return first != blocks.end() ? first->experts.count : 0;
}

int64_t StackSpec::blocks_with_experts() const {
  return std::ranges::count_if(blocks, &ExpertsSpec::present, &BlockSpec::experts);
}

void complete(ModelSpec& spec) {
  if (spec.encoder) complete(*spec.encoder, "encoder", 0);
  if (spec.encoder && spec.decoder.width == 0) spec.decoder.width = spec.encoder->width;
  complete(spec.decoder, "decoder", spec.encoder ? spec.encoder->blocks.front().mlp.width : 0);
  if (spec.head.width == 0) spec.head.width = spec.decoder.width;
  spec.head.tied |= spec.shared_embeddings;
}

void check_spec(const ModelSpec& spec) {
  for_each_field(spec, [](const Field& field, const Value& value) { field.check(value); });
  for (const BlockSpec& block : spec.decoder.blocks)
    check_block(block, spec.decoder, "decoder", spec.encoder.has_value());
  check_fused_adapters(spec.tuning, spec.decoder, "decoder");
  if (spec.encoder) {
    for (const BlockSpec& block : spec.encoder->blocks) check_block(block, *spec.encoder, "encoder", true);
    check_fused_adapters(spec.tuning, *spec.encoder, "encoder");
    if (spec.encoder->embedding.positions == Positions::rotary) throw InputError("no encoder has rotary positions.");
    if (spec.shared_embeddings) check_sharing(*spec.encoder, spec.decoder);
  }
  if (spec.head.tied && spec.decoder.embedding.width != spec.head.width) {
    throw InputError(
        "--share-decoder-input-output-embed needs --decoder-input-dim ({}) to equal --decoder-output-dim ({}).",
        spec.decoder.embedding.width, spec.head.width);
  }
}

// Only a Llama can have what is tested here and a family that version 1 knows. That refuses a window by itself.
int64_t format_version(const ModelSpec& spec) {
  if (spec.decoder.experts() > 0) return 5;
  if (spec.tuning.is_partial()) return 3;
  const auto is_misread = [](const BlockSpec& block) {
    const RotaryScaling scaling = block.attention.rotary.scaling;
    return block.has_mlp_biases() != block.biases || block.mlp.gate != Activation::silu ||
           (scaling != RotaryScaling::none && scaling != RotaryScaling::llama3);
  };
  return spec.decoder.embedding.frozen_id >= 0 || std::ranges::any_of(spec.decoder.blocks, is_misread) ? 2 : 1;
}

}  // namespace weft
