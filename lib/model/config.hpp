#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/names.hpp"
#include "data/tokenizer.hpp"
#include "kernels/ops.hpp"

namespace weft {

enum class Positions { none, sinusoidal, learned, rotary };
enum class NormKind { layer, rms };

// Whose conventions a model follows in its start weights and in the numbering of positions.
enum class Family { fairseq, gpt2, llama };

struct DropoutRates {
  float residual = 0;  // also after the embeddings
  float attention = 0;
  float activation = 0;
};

// The frequencies of rotary positions. With a factor above 1, Llama 3's scaling slows the low ones by that much.
struct Rotary {
  double theta = 10000;
  double factor = 1;
  double low_frequency_factor = 1;
  double high_frequency_factor = 4;
  int64_t original_positions = 8192;
};

// What an encoder and a decoder each have their own of.
struct StackConfig {
  Vocabulary vocabulary;
  int64_t layers = 0;
  int64_t width = 0;
  int64_t ffn_width = 0;
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t head_dim = 0;
  int64_t input_width = 0;  // of the token table; a projection follows if it is not `width`
  Positions positions = Positions::sinusoidal;
  int64_t max_positions = 0;
  bool pre_norm = true;
  bool final_norm = true;

  int64_t query_width() const { return heads * head_dim; }
  int64_t key_width() const { return kv_heads * head_dim; }
};

// A model, fully described: a decoder, which in translation attends to an encoder.
struct ModelConfig : StackConfig {
  std::string arch;
  Family family = Family::fairseq;
  int64_t output_width = 0;  // before the vocabulary projection; a projection leads there if it is not `width`
  Activation activation = Activation::relu;
  bool gated = false;  // SwiGLU, in place of the activation
  bool biases = true;
  NormKind norm = NormKind::layer;
  double norm_epsilon = 1e-5;
  Rotary rotary;
  int64_t window = 0;  // of a pretrained model's attention, or 0. Weft has none, so no sequence may be longer.
  bool embedding_norm = false;
  bool scale_embedding = true;
  bool tied = false;  // the decoder's token table is its vocabulary projection
  DropoutRates dropout;
  std::optional<StackConfig> encoder;
  bool shared_embeddings = false;  // and is the encoder's token table too

  // fairseq numbers positions from its padding id plus one.
  int32_t first_position() const { return family == Family::fairseq ? 2 : 0; }
};

struct EncoderOptions {
  std::optional<int64_t> layers, width, ffn_width, heads, max_positions;
  bool normalize_before = false;
  bool learned_positions = false;
};

// The model's flags. What is not given comes from the arch.
struct ModelOptions {
  std::string arch;
  std::optional<int64_t> layers, width, ffn_width, heads, kv_heads, input_width, output_width, max_positions;
  std::optional<Activation> activation;
  std::optional<double> dropout, attention_dropout, activation_dropout;
  std::optional<double> rope_theta;
  bool normalize_before = false;
  bool learned_positions = false;
  bool no_positions = false;
  bool no_final_norm = false;
  bool embedding_norm = false;
  bool no_scale_embedding = false;
  bool tied = false;
  EncoderOptions encoder;
  bool share_all_embeddings = false;
};

std::vector<std::string> arch_names();
Names<Activation> activation_names();
bool is_translation_arch(const std::string& name);

// Throws InputError for an unknown arch, or sizes that cannot work. An encoder reads `source`, or else `vocabulary`.
ModelConfig configure_model(const ModelOptions& options, const Vocabulary& vocabulary, int64_t tokens_per_sample,
                            const std::optional<Vocabulary>& source = {});
void check_config(const ModelConfig& config);

}  // namespace weft
