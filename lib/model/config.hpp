#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/names.hpp"
#include "data/tokenizer.hpp"
#include "kernels/ops.hpp"

namespace weft {

enum class Positions { none, sinusoidal, learned };

// Whose conventions a model follows in its start weights and in the numbering of positions.
enum class Family { fairseq, gpt2 };

struct DropoutRates {
  float residual = 0;  // also after the embeddings
  float attention = 0;
  float activation = 0;
};

// A decoder, fully described.
struct ModelConfig {
  std::string arch;
  Family family = Family::fairseq;
  Vocabulary vocabulary;
  int64_t layers = 0;
  int64_t width = 0;
  int64_t ffn_width = 0;
  int64_t heads = 0;
  int64_t input_width = 0;   // of the token table; a projection follows if it is not `width`
  int64_t output_width = 0;  // likewise, before the vocabulary projection
  Activation activation = Activation::relu;
  Positions positions = Positions::sinusoidal;
  int64_t max_positions = 0;
  bool pre_norm = true;
  bool final_norm = true;
  bool embedding_norm = false;
  bool scale_embedding = true;
  bool tied = false;
  DropoutRates dropout;

  // fairseq numbers positions from its padding id plus one.
  int32_t first_position() const { return family == Family::fairseq ? 2 : 0; }
};

// The model's flags. What is not given comes from the arch.
struct ModelOptions {
  std::string arch;
  std::optional<int64_t> layers, width, ffn_width, heads, input_width, output_width, max_positions;
  std::optional<Activation> activation;
  std::optional<double> dropout, attention_dropout, activation_dropout;
  bool normalize_before = false;
  bool learned_positions = false;
  bool no_positions = false;
  bool no_final_norm = false;
  bool embedding_norm = false;
  bool no_scale_embedding = false;
  bool tied = false;
};

std::vector<std::string> arch_names();
Names<Activation> activation_names();

// Throws InputError for an unknown arch, or sizes that cannot work.
ModelConfig configure_model(const ModelOptions& options, const Vocabulary& vocabulary, int64_t tokens_per_sample);
void check_config(const ModelConfig& config);

}  // namespace weft
