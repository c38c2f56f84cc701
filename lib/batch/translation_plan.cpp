#include "batch/batch_plan.hpp"

#include "batch/batching.hpp"
#include "batch/pair_plan.hpp"
#include "batch/sentence_pairs.hpp"

namespace weft {
namespace {

class TranslationPlan final : public PairPlan {
 public:
  TranslationPlan(const ParallelCorpus& corpus, const BatchOptions& options)
      : PairPlan(options), pairs_(corpus, options) {
    skipped_ = pairs_.skipped();
    form_batches(pairs_.size());
  }

 private:
  Lengths lengths_of(int64_t pair) const override { return {pairs_.source_length(pair), pairs_.target_length(pair)}; }

  void append(MicroBatch& batch, int64_t pair, int64_t /*epoch*/, DropoutKeys keys) const override {
    pairs_.append(batch, pair, start_token_, keys.source, keys.target);
  }

  SentencePairs pairs_;
};

}  // namespace

std::unique_ptr<BatchPlan> plan_translation(const ParallelCorpus& corpus, const BatchOptions& options) {
  check_batch_options(options);
  return std::make_unique<TranslationPlan>(corpus, options);
}

}  // namespace weft
