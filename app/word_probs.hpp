#pragma once

#include "app/loaded_model.hpp"
#include "infer/scoring.hpp"

namespace weft {

// fairseq's --output-word-probs: a line for each sample, with its number in the split, and each token that counts in
// the loss with its log-probability. Lines come in the order of the micro-batches, which no layout changes.
class WordProbs {
 public:
  // Collective, on a loaded language model. The rest is what its split's plan was made with.
  WordProbs(LoadedModel& loaded, const BatchOptions& options, int64_t context_window);
  WordProbs(const WordProbs&) = delete;
  WordProbs& operator=(const WordProbs&) = delete;

  // Prints them as the split is scored.
  const Breakdown& breakdown() const { return breakdown_; }

 private:
  int64_t sample_of(int64_t place) const;
  std::string word_of(int32_t id) const;
  std::string lines_of(const MicroBatch& batch, std::span<const double> losses) const;

  Vocabulary vocabulary_;
  std::unique_ptr<Tokenizer> tokenizer_;  // if the model has one
  int64_t sample_length_;
  std::vector<Range> samples_;  // only where they are cut at documents
  PartLosses losses_;
  Breakdown breakdown_;
};

}  // namespace weft
