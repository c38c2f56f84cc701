#pragma once

#include <optional>
#include <vector>

#include "infer/translator.hpp"
#include "run/choice_set.hpp"
#include "run/options.hpp"
#include "run/split.hpp"

namespace weft {

// Those of training, with the sizes that --batch-size-valid and --max-tokens-valid give.
BatchOptions with_validation_sizes(BatchOptions batches, const DataOptions& data);

// The least limits that hold for both.
BatchLimits covering(const BatchLimits& a, const BatchLimits& b);

// The splits of a run, and the model that suits them.
struct TrainingData {
  TrainingData(const TrainOptions& options, const World& world);  // collective

  const Split& train() const { return splits.front(); }
  std::span<const Split> valid() const { return std::span(splits).subspan(1); }
  std::span<const Split> scored() const;  // the first of those, or all pairs of the first subset
  const CorpusInfo& info() const { return train().info(); }
  BatchLimits limits() const;

  // Adds what a resumed run's checkpoint knows and this launch was not told: the files of the model that it started
  // from, its end tokens, and a tokenizer that --bpe attached.
  void inherit(const Tokenizers& saved, const TokenizerOptions& flags);

  // Gives all splits, and the tokenizer that checkpoints will have, the start token that this run's header records.
  void begin_documents_as_in(const CheckpointHeader& run);

  // Collective, after those two, which may have changed the tokenizer.
  void pack_choices(const World& world);

  std::vector<Split> splits;
  std::vector<ChoiceSet> choices;  // for --valid-choices
  int64_t choice_length = 0;       // that the run has room for
  ModelSpec model;
  Tokenizers tokenizers;                          // with any that --bpe attaches
  std::optional<SearchPlan> search;               // for --eval-bleu
  std::optional<LanguageTokens> language_tokens;  // with --lang-pairs, or a start model that had it

 private:
  TokenizerSpec choice_tokenizer_;  // that encoded them
};

}  // namespace weft
