// BART: post-norm, with learned positions and a norm after the embeddings.

#include "families/bart_like.hpp"

namespace weft {
namespace {

ModelSpec bart_arch(const char* name, int64_t layers, int64_t width, int64_t heads) {
  const StackSpec stack{
      .max_positions = 1024,
      .embedding = {.positions = Positions::learned, .first_position = 2, .norm = true, .dropout = 0.1F},
      .blocks = {{.pre_norm = false, .mlp = {.activation = Activation::gelu}}},
      .dropout = 0.1F};
  return bart_like_arch("bart", name, sized(stack, layers, width, heads));
}

void read_bart_config(ModelSpec& spec, const ConfigKeys& keys) {
  read_bart_like(spec, keys, {});
}

}  // namespace

Family bart_family() {
  return {.name = "bart",
          .archs = {bart_arch("bart_large", 12, 1024, 16), bart_arch("bart_base", 6, 768, 12)},
          .initializer = bart_like_initializer,
          .hf = HfFormat{.types = {{"bart", "BartForConditionalGeneration", "BartModel"}},
                         .vocabulary = {50265, 2},
                         .read_config = read_bart_config,
                         .write_config = write_bart_like,
                         .body = "model.",
                         .has_logits_bias = true}};
}

}  // namespace weft
