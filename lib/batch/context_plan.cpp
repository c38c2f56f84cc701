#include "batch/batch_plan.hpp"

#include <algorithm>

#include "batch/batching.hpp"
#include "batch/sample_reader.hpp"

namespace weft {
namespace {

class ContextPlan final : public BatchPlan {
 public:
  ContextPlan(const Corpus& corpus, const BatchOptions& options, int64_t window)
      : corpus_(corpus), options_(options), window_(window) {
    const int64_t longest =
        options.max_tokens > 0 ? std::min(options.max_tokens, options.max_positions) : options.max_positions;
    if (options.tokens_per_sample > longest) {
      throw InputError(
          "--tokens-per-sample {} includes the --context-window, but {} is {}. Raise that, or lower the first.",
          options.tokens_per_sample, longest < options.max_positions ? "--max-tokens" : "--max-target-positions",
          longest);
    }
    BatchOptions bare = options;
    bare.tokens_per_sample -= window;
    skipped_ = plan_language_modeling(corpus, bare)->skipped_samples();  // which refuses those that cannot be skipped
    if (options.break_mode == BreakMode::none) {
      count_ = ceil_div(corpus.info().tokens, bare.tokens_per_sample);
    } else {
      samples_ = cut_at_documents(corpus, options.break_mode, bare.tokens_per_sample);
      std::erase_if(samples_, [&](Range sample) { return sample.size() > longest; });
      count_ = std::ssize(samples_);
    }
    int64_t length = options.tokens_per_sample;
    for (const Range sample : samples_) length = std::max(length, sample.size());
    per_batch_ = std::min<int64_t>(count_, (options.max_tokens > 0 ? options.max_tokens : INT32_MAX) / length);
    if (options.batch_size > 0) per_batch_ = std::min(per_batch_, options.batch_size);
    limits_ = {.tokens = per_batch_ * length, .sequences = per_batch_, .length = length, .has_loss_weights = true};
  }

  int64_t size() const override { return ceil_div(count_, per_batch_); }

  void load(MicroBatch& batch, int64_t /*epoch*/, int64_t index) const override {
    begin_batch(batch, index, size());
    for (int64_t s = index * per_batch_; s < std::min<int64_t>((index + 1) * per_batch_, count_); ++s) {
      const int64_t room = std::clamp<int64_t>(options_.tokens_per_sample - sample_at(s).size(), 0, window_);
      int64_t first = s;
      int64_t context = 0;
      while (first > 0 && context < room) context += sample_at(--first).size();
      for (int64_t part = first; part <= s; ++part)
        append(batch, part, part == first ? std::max<int64_t>(context - room, 0) : 0);
      batch.loss_weights.resize(batch.tokens(), 1);
      std::fill(batch.loss_weights.begin() + batch.offsets.back(), batch.loss_weights.end() - sample_at(s).size(), 0);
      batch.offsets.push_back(static_cast<int32_t>(batch.tokens()));
      batch.last_places.push_back(sample_at(s).end - 1);
    }
  }

 private:
  SampleReader reader() const { return {corpus_, start_token_}; }
  bool begins_document(int64_t number) const { return number == 0 || options_.break_mode != BreakMode::none; }

  Range sample_at(int64_t number) const {
    const int64_t length = options_.tokens_per_sample - window_;
    const Range sample = options_.break_mode != BreakMode::none
                             ? samples_[number]
                             : Range{number * length, std::min((number + 1) * length, corpus_.info().tokens)};
    return begins_document(number) ? reader().without_own_start(sample) : sample;
  }

  // The sample without its first `skip` tokens. Its inputs are as they would be with no context.
  void append(MicroBatch& batch, int64_t number, int64_t skip) const {
    const Range sample = sample_at(number);
    reader().append(batch, {sample.begin + skip, sample.end}, skip == 0 && begins_document(number));
  }

  const Corpus& corpus_;
  BatchOptions options_;
  int64_t window_;
  std::vector<Range> samples_;  // only where they are cut at documents
  int64_t count_ = 0;
  int64_t per_batch_ = 0;
};

}  // namespace

std::unique_ptr<BatchPlan> plan_with_context(const Corpus& corpus, const BatchOptions& options, int64_t window) {
  if (window == 0) return plan_language_modeling(corpus, options);
  if (options.isolates(corpus.info())) {
    throw InputError(
        "--context-window gives each sample the text before it, but the documents of {} are isolated. Leave it out, or "
        "give --no-isolate-documents.",
        corpus.info().path.string());
  }
  if (window >= options.tokens_per_sample) {
    throw InputError(
        "--context-window {} leaves nothing to score of --tokens-per-sample {}, which includes it. Lower the first, or "
        "raise the second.",
        window, options.tokens_per_sample);
  }
  return std::make_unique<ContextPlan>(corpus, options, window);
}

}  // namespace weft
