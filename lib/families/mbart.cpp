// mBART and mBART-50: a pre-norm BART. The decoder's first input is the target's last token, whatever the config says.

#include "families/bart_like.hpp"

namespace weft {
namespace {

ModelSpec mbart_arch(const char* name, int64_t layers, int64_t width, int64_t heads) {
  const StackSpec stack{.max_positions = 1024,
                        .embedding = {.positions = Positions::learned,
                                      .first_position = 2,
                                      .scaled = true,
                                      .norm = true,
                                      .dropout = 0.1F},
                        .blocks = {{.mlp = {.activation = Activation::gelu}}},
                        .dropout = 0.1F};
  return bart_like_arch("mbart", name, sized(stack, layers, width, heads));
}

void read_mbart_config(ModelSpec& spec, const ConfigKeys& keys) {
  read_bart_like(spec, keys, {.start_id = -1});
}

}  // namespace

Family mbart_family() {
  return {.name = "mbart",
          .archs = {mbart_arch("mbart_large", 12, 1024, 16), mbart_arch("mbart_base", 6, 768, 12)},
          .initializer = bart_like_initializer,
          .hf = HfFormat{.types = {{"mbart", "MBartForConditionalGeneration", "MBartModel"}},
                         .vocabulary = {50265, 2},
                         .read_config = read_mbart_config,
                         .write_config = write_bart_like,
                         .body = "model.",
                         .has_logits_bias = true},
          .starts_with_last_token = true};
}

}  // namespace weft
