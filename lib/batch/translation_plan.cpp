#include "batch/batch_plan.hpp"

#include <algorithm>
#include <vector>

#include "batch/batching.hpp"
#include "batch/sentence_pairs.hpp"

namespace weft {
namespace {

class TranslationPlan final : public BatchPlan {
 public:
  TranslationPlan(const ParallelCorpus& corpus, const BatchOptions& options)
      : options_(options), pairs_(corpus, options) {
    skipped_ = pairs_.skipped();
    starts_ = batch_pairs(
        pairs_.size(), [&](int64_t p) -> int64_t { return pairs_.source_length(p); },
        [&](int64_t p) -> int64_t { return pairs_.target_length(p); }, options, limits_);
  }

  int64_t size() const override { return std::ssize(starts_) - 1; }

  void load(MicroBatch& batch, int64_t epoch, int64_t index) const override {
    begin_batch(batch, index, size());
    const uint64_t source_key = stream_key(options_, RandomStream::source_dropout, epoch);
    const uint64_t target_key = stream_key(options_, RandomStream::dropout, epoch);
    const int64_t chosen = shuffled(options_, index, size(), epoch);
    for (int64_t p = starts_[chosen]; p < starts_[chosen + 1]; ++p)
      pairs_.append(batch, p, start_token_, source_key, target_key);
  }

 private:
  BatchOptions options_;
  SentencePairs pairs_;
  std::vector<int64_t> starts_;  // batch b is pairs [starts_[b], starts_[b + 1])
};

}  // namespace

std::unique_ptr<BatchPlan> plan_translation(const ParallelCorpus& corpus, const BatchOptions& options) {
  check_batch_options(options);
  return std::make_unique<TranslationPlan>(corpus, options);
}

}  // namespace weft
