// Marian and OPUS-MT: the original post-norm transformer. Its two sides may have different vocabularies.

#include "core/limits.hpp"
#include "families/bart_like.hpp"

namespace weft {
namespace {

// transformers loads a table of sinusoids from the weights if there is one, which lets it run fairseq's post-norm
// models too. This key of Weft's says that the table is fairseq's.
constexpr const char* kFairseqSinusoids = "fairseq_sinusoids";

ModelSpec marian_arch() {
  const StackSpec stack{.max_positions = 512,
                        .embedding = {.positions = Positions::marian, .scaled = true, .dropout = 0.1F},
                        .blocks = {{.pre_norm = false, .mlp = {.activation = Activation::silu}}},
                        .dropout = 0.1F};
  return bart_like_arch("marian", "marian", sized(stack, 6, 512, 8));
}

void read_marian_config(ModelSpec& spec, const ConfigKeys& keys) {
  const int64_t source_size = spec.decoder.vocabulary.size;
  const bool shared = keys.flag("share_encoder_decoder_embeddings", true);
  const int64_t target_size = keys.integer("decoder_vocab_size", source_size, 2, limits::kVocabulary);
  if (shared && target_size != source_size)
    keys.refuse("decoder_vocab_size", "must equal vocab_size, since share_encoder_decoder_embeddings is on");
  spec.decoder.vocabulary.size = target_size;
  read_bart_like(spec, keys, {.pad_id = 58100, .start_id = 58100});
  spec.shared_embeddings &= shared;
  StackSpec& encoder = spec.encoder.value();
  encoder.vocabulary.size = source_size;
  if (encoder.vocabulary.pad_id >= source_size) keys.refuse("pad_token_id", "must be below vocab_size");
  if (!keys.flag(kFairseqSinusoids, false)) return;
  for (StackSpec* stack : {&encoder, &spec.decoder}) {
    stack->embedding.positions = Positions::sinusoidal;
    stack->embedding.first_position = 2;
  }
}

nlohmann::json write_marian_config(const ModelSpec& spec) {
  nlohmann::json config = write_bart_like(spec);
  config.update({{"vocab_size", spec.encoder.value().vocabulary.size},
                 {"decoder_vocab_size", spec.decoder.vocabulary.size},
                 {"share_encoder_decoder_embeddings", spec.shared_embeddings}});
  if (spec.decoder.embedding.positions == Positions::sinusoidal) config[kFairseqSinusoids] = true;
  return config;
}

}  // namespace

Family marian_family() {
  return {.name = "marian",
          .archs = {marian_arch()},
          .initializer = bart_like_initializer,
          .hf = HfFormat{.types = {{"marian", "MarianMTModel", "MarianModel"}},
                         .vocabulary = {58101, 0},
                         .read_config = read_marian_config,
                         .write_config = write_marian_config,
                         .body = "model.",
                         .has_logits_bias = true,
                         .loads_sinusoids = true}};
}

}  // namespace weft
