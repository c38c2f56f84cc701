#pragma once

#include <memory>
#include <vector>

#include "train/options.hpp"

namespace weft {

// A corpus cut into micro-batches.
struct Split {
  std::string name;
  std::unique_ptr<Corpus> corpus;
  std::unique_ptr<BatchPlan> plan;
};

// Throws InputError unless ids mean the same in the corpus as in `owner`, which has this vocabulary and tokenizer.
void check_same_vocabulary(const CorpusInfo& corpus, const Vocabulary& vocabulary, const TokenizerSpec& tokenizer,
                           const Path& owner);

// Collective. Throws unless all ranks read the same tokens.
void check_same_on_all_ranks(const CorpusInfo& corpus, const World& world);

// The splits of a run, and the model that suits them.
struct TrainingData {
  TrainingData(const TrainOptions& options, const World& world);  // collective

  const CorpusInfo& info() const { return train.corpus->info(); }
  BatchLimits limits() const;

  Split train;
  std::vector<Split> valid;
  ModelConfig model;
};

}  // namespace weft
