// M2M100 and NLLB: fairseq's pre-norm transformer, with its sinusoids.

#include "families/bart_like.hpp"

namespace weft {
namespace {

ModelSpec m2m_100_arch() {
  const StackSpec stack{.max_positions = 1024,
                        .embedding = {.first_position = 2, .scaled = true, .dropout = 0.1F},
                        .blocks = {{.attention = {.dropout = 0.1F}}},
                        .dropout = 0.1F};
  return bart_like_arch("m2m_100", "m2m_100", sized(stack, 12, 1024, 16));
}

// Positions count from the padding id plus one, and pass over that id.
void read_m2m_100_config(ModelSpec& spec, const ConfigKeys& keys) {
  read_bart_like(spec, keys, {.activation = "relu", .attention_dropout = 0.1, .scale_embedding = true});
  const int32_t pad_id = spec.decoder.vocabulary.pad_id;
  if (pad_id < 0 || pad_id >= 1024)
    keys.refuse("pad_token_id", "positions count from it, so it must be from 0 to 1023");
  if (spec.start_id == pad_id) keys.refuse("decoder_start_token_id", "must differ from pad_token_id");
  spec.decoder.embedding.first_position = spec.encoder.value().embedding.first_position = pad_id + 1;
}

}  // namespace

Family m2m_100_family() {
  return {.name = "m2m_100",
          .archs = {m2m_100_arch()},
          .initializer = bart_like_initializer,
          .hf = HfFormat{.types = {{"m2m_100", "M2M100ForConditionalGeneration", "M2M100Model"}},
                         .vocabulary = {128112, 2},
                         .read_config = read_m2m_100_config,
                         .write_config = write_bart_like,
                         .body = "model.",
                         .layerdrop = 0.05}};
}

}  // namespace weft
