#pragma once

#include <optional>
#include <string>
#include <vector>

#include "kernels/ops.hpp"
#include "model/tuning.hpp"
#include "tokenize/tokenizer.hpp"

// A model as data. Each member has a line in fields.cpp, which gives it its key in files, its limits and its flag.
namespace weft {

enum class Positions { none, sinusoidal, learned, rotary, marian };  // Marian's sinusoids are a little faster
enum class NormKind { layer, rms };

struct NormSpec {
  NormKind kind = NormKind::layer;
  double epsilon = 1e-5;
  bool adds_one = false;  // to each gain, so that weight decay draws the factor to 1
};

enum class RotaryScaling { none, linear, llama3, yarn, longrope };

// The frequencies of rotary positions. A scaling slows them, so that a model reads more than its original positions.
struct Rotary {
  double theta = 10000;
  double fraction = 1;    // of each head that is turned
  bool is_local = false;  // the layer has a base of its own for its window, and is never scaled

  RotaryScaling scaling = RotaryScaling::none;
  double factor = 1;
  int64_t original_positions = 8192;
  double low_frequency_factor = 1;  // llama3
  double high_frequency_factor = 4;
  double beta_slow = 1;  // yarn
  double beta_fast = 32;
  bool truncates = true;
  std::vector<double> short_factors;  // longrope: for each frequency, in sequences within the original positions
  std::vector<double> long_factors;   // and in longer ones
  double amplitude = 0;               // of the waves in yarn and longrope; 0 stands for what follows from the factor

  friend bool operator==(const Rotary&, const Rotary&) = default;
};

// An RMS norm of the queries and another of the keys, before they are turned.
enum class QueryKeyNorm { none, each_head, all_heads };

struct AttentionSpec {
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t head_dim = 0;
  Rotary rotary;
  int64_t window = 0;  // if not 0, a token sees only so many, itself included
  float dropout = 0;
  QueryKeyNorm norm = QueryKeyNorm::none;
  double score_divisor = 0;  // scores are divided by its root; 0 stands for head_dim
  double soft_cap = 0;       // of the scores, or 0

  int64_t query_width() const { return heads * head_dim; }
  int64_t key_width() const { return kv_heads * head_dim; }
  int64_t rotary_width() const { return static_cast<int64_t>(static_cast<double>(head_dim) * rotary.fraction); }

  friend bool operator==(const AttentionSpec&, const AttentionSpec&) = default;
};

struct MlpSpec {
  int64_t width = 0;
  Activation activation = Activation::relu;
  bool gated = false;  // gate(a) * b, in place of the activation
  float dropout = 0;
  Activation gate = Activation::silu;

  friend bool operator==(const MlpSpec&, const MlpSpec&) = default;
};

// A mixture of experts. Each is a gated MLP as the block's MlpSpec has it, so that gives an expert's width. A router
// chooses `active` of them for each token, and their results are summed, weighted by the router's probabilities.
struct ExpertsSpec {
  int64_t count = 0;  // 0 in a dense block
  int64_t active = 2;
  bool renormalises = true;  // the weights of a token's experts sum to 1

  bool present() const { return count > 0; }

  friend bool operator==(const ExpertsSpec&, const ExpertsSpec&) = default;
};

// Whose load the balancing loss evens out: each block's, or as in transformers only the sum over all blocks, in which
// one block's idle expert is made up for by that of the same number in another.
enum class BalanceOver { block, model };

// Which ends of a branch have a norm.
enum class BranchNorms { input, output, both };

// Self-attention, then attention to the encoder if there is one, then an MLP or a mixture of them.
struct BlockSpec {
  bool pre_norm = true;  // the norms are inside the branches, not on the residual stream
  bool biases = true;
  AttentionSpec attention;
  MlpSpec mlp;
  std::optional<bool> attention_output_bias;  // each is as `biases` unless it is set
  std::optional<bool> mlp_biases;
  BranchNorms norms = BranchNorms::input;  // these two need pre_norm
  bool parallel = false;                   // the MLP reads the block's input, as attention does
  ExpertsSpec experts;

  bool has_attention_output_bias() const { return attention_output_bias.value_or(biases); }
  bool has_mlp_biases() const { return mlp_biases.value_or(biases); }

  friend bool operator==(const BlockSpec&, const BlockSpec&) = default;
};

struct EmbeddingSpec {
  int64_t width = 0;  // of the token table; a projection follows if it is not the stack's
  Positions positions = Positions::sinusoidal;
  int32_t first_position = 0;
  bool scaled = false;  // by the root of the stack's width
  bool norm = false;
  float dropout = 0;
  int32_t frozen_id = -1;  // looking it up gives its row no gradient, though it is a token like any other
};

// An encoder or a decoder.
struct StackSpec {
  Vocabulary vocabulary;
  int64_t max_positions = 0;
  int64_t width = 0;
  EmbeddingSpec embedding;
  std::vector<BlockSpec> blocks;
  NormSpec norm;
  bool final_norm = true;
  float dropout = 0;        // after each sublayer
  double balance_loss = 0;  // the coefficient of the experts' balancing loss
  BalanceOver balance_over = BalanceOver::block;

  // The blocks that have experts all have the same number of them. Both are 0 in a dense model.
  int64_t experts() const;
  int64_t blocks_with_experts() const;

  // Whether max_positions may be raised with no change to the weights or their meaning.
  bool takes_any_length() const { return embedding.positions != Positions::learned; }

  // With LongRoPE, a longer sequence has other frequencies at all its positions. Otherwise 0.
  int64_t short_length() const;
};

struct HeadSpec {
  int64_t width = 0;    // of the vocabulary's table; a projection leads there if it is not the decoder's
  bool tied = false;    // that is the decoder's token table
  double soft_cap = 0;  // of the logits, or 0
  bool bias = false;    // on the logits. It is never trained, as in transformers.
};

struct ModelSpec {
  std::string family;
  std::string arch;  // the preset that it came from, for messages
  StackSpec decoder;
  HeadSpec head;
  std::optional<StackSpec> encoder;
  bool shared_embeddings = false;  // the encoder's token table is the decoder's
  bool is_adopted = false;         // from a file, for fine-tuning, whose flags may have changed its tunable fields
  int32_t start_id = -1;           // the decoder's first input in translation, if that is not the end token
  Tuning tuning;
};

// Gives each size that is 0 its usual value. A decoder's widths follow its encoder's, an MLP is four times as wide as
// its stack (a gated one two thirds of that), each head has its own keys, and the heads together and the tables are as
// wide as their stack. Throws InputError if the heads do not divide that.
void complete(ModelSpec& spec);

// Throws InputError, which names the flags, for sizes that cannot work.
void check_spec(const ModelSpec& spec);

// Of a file that holds this spec. It is 2 only where a reader of version 1, which skips keys that it does not know,
// would take it for another model, 3 where it holds only a part of the weights, and 5 with experts.
int64_t format_version(const ModelSpec& spec);

}  // namespace weft
