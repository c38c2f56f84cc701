#include "batch/batch_plan.hpp"

#include <algorithm>

#include "batch/batching.hpp"
#include "batch/conversations.hpp"
#include "batch/sample_reader.hpp"
#include "core/activity.hpp"
#include "core/hash.hpp"

namespace weft {
namespace {

int64_t length_limit(const BatchOptions& options) {
  return options.max_tokens > 0 ? std::min(options.max_tokens, options.max_positions) : options.max_positions;
}

[[noreturn]] void refuse_long_sample(const Corpus& corpus, const BatchOptions& options, Range sample) {
  const bool by_tokens = length_limit(options) < options.max_positions;
  const char* flag = by_tokens ? "--max-tokens" : "--max-target-positions";
  const char* cure =
      options.break_mode == BreakMode::none ? "lower --tokens-per-sample"
      : options.skip_invalid_size
          ? "use --sample-break-mode none"
          : "use --sample-break-mode none, or skip such samples with --skip-invalid-size-inputs-valid-test";
  throw InputError("{}: {} has {} tokens, but {} is {}. Raise that, or {}.", corpus.info().path.string(),
                   options.skip_invalid_size ? "every sample is too long: the first"
                                             : fmt::format("the sample at token {}", sample.begin),
                   sample.size(), flag, length_limit(options), cure);
}

// What the plans share: the random streams, and the step from a sample to its inputs and targets.
class LanguageModelPlan : public SamplePlan {
 public:
  LanguageModelPlan(const Corpus& corpus, const BatchOptions& options) : corpus_(corpus), options_(options) {}

 protected:
  void append(MicroBatch& batch, int64_t epoch, Range sample, bool at_start) const {
    if (!options_.isolates(corpus_.info())) return append_sequence(batch, epoch, sample, at_start);
    for (const auto& [part, begins_document] : SampleReader{corpus_, start_token_}.by_document(sample))
      append_sequence(batch, epoch, part, begins_document);
  }

  // Completes the limits and the work, for masks or for isolated documents. The samples are in the corpus's order.
  void survey() {
    if (corpus_.info().has_scored) {
      int64_t scored = 0;
      for_each_conversation(corpus_, [&](const Conversation& each) { scored += each.scored; });
      work_.scored_share = static_cast<double>(scored) / static_cast<double>(corpus_.info().tokens);
      limits_.has_loss_weights = true;
    }
    if (!options_.isolates(corpus_.info())) return;
    int64_t sample = 0;
    int64_t parts = 0;
    double tokens = 0;
    double squares = 0;
    for_each_document(corpus_, [&](Range document, int64_t number) {
      if (number % (1 << 16) == 0) activity::tick();
      for (; sample < samples() && sample_at(sample).begin < document.end; ++sample, parts = 0) {
        const auto length = static_cast<double>(sample_at(sample).intersect(document).size());
        tokens += length;
        squares += length * length;
        most_parts_ = std::max(most_parts_, ++parts);
        if (sample_at(sample).end > document.end) break;
      }
    });
    work_.length = static_cast<int64_t>(squares / tokens);
  }

  void append_sequence(MicroBatch& batch, int64_t epoch, Range sample, bool at_start) const {
    const SampleReader reader{corpus_, start_token_};
    if (at_start) sample = reader.without_own_start(sample);
    reader.append(batch, sample, at_start);
    batch.offsets.push_back(static_cast<int32_t>(batch.tokens()));
    batch.last_places.push_back(sample.end - 1);
    append_dropout_keys(stream_key(options_, RandomStream::dropout, epoch), sample, batch.dropout_keys);
  }

  const Corpus& corpus_;
  BatchOptions options_;
};

// Break mode none. Samples have one length, but for the last, so batches follow from arithmetic.
class StreamPlan final : public LanguageModelPlan {
 public:
  StreamPlan(const Corpus& corpus, const BatchOptions& options)
      : LanguageModelPlan(corpus, options),
        length_(std::min(options.tokens_per_sample, corpus.info().tokens)),
        samples_(ceil_div(corpus.info().tokens, length_)) {
    // Skipping would leave the last sample at most.
    if (length_ > length_limit(options)) refuse_long_sample(corpus, options, {0, length_});
    int64_t fitting = samples_;
    if (options.batch_size > 0) fitting = std::min(fitting, options.batch_size);
    if (options.max_tokens > 0) fitting = std::min(fitting, options.max_tokens / length_);
    full_ = trim_to_multiple(options, fitting);
    const int64_t left = samples_ % full_;
    second_tail_ = samples_ - left + trim_to_multiple(options, left);
    batches_ = ceil_div(second_tail_, full_) + (second_tail_ < samples_ ? 1 : 0);
    limits_ = {.tokens = std::min(full_ * length_, corpus.info().tokens), .sequences = full_, .length = length_};
    survey();
    limits_.sequences = std::min(limits_.tokens, full_ * most_parts_);
  }

  int64_t size() const override { return batches_; }

  void load(MicroBatch& batch, int64_t epoch, int64_t index) const override {
    begin_batch(batch, index, size());
    for (int64_t place = start_of(index); place < start_of(index + 1); ++place)
      append_sample(batch, epoch, shuffled(options_, place, samples_, epoch));
  }

  int64_t samples() const override { return samples_; }
  Range sample_at(int64_t number) const override {
    return {number * length_, std::min((number + 1) * length_, corpus_.info().tokens)};
  }
  void append_sample(MicroBatch& batch, int64_t epoch, int64_t number) const override {
    append(batch, epoch, sample_at(number), number == 0);
  }

 private:
  int64_t start_of(int64_t batch) const { return batch == batches_ ? samples_ : std::min(batch * full_, second_tail_); }

  int64_t length_;
  int64_t samples_;
  int64_t full_ = 0;         // samples in a full batch
  int64_t second_tail_ = 0;  // those left over make a batch of a whole multiple, and from here on one of the rest
  int64_t batches_ = 0;
};

// The other modes. Samples of like length are batched once, and each epoch takes the batches in a new order.
class IndexedPlan final : public LanguageModelPlan {
 public:
  IndexedPlan(const Corpus& corpus, const BatchOptions& options)
      : LanguageModelPlan(corpus, options),
        samples_(cut_at_documents(corpus, options.break_mode, options.tokens_per_sample)) {
    drop_long_samples();
    survey();
    sort_by_length();
    const auto length_of = [&](int64_t s) { return samples_[s].size(); };
    starts_ = batch_starts(std::ssize(samples_), length_of, options);
    raise_limits(limits_, starts_, length_of);
    limits_.sequences = std::min(limits_.tokens, limits_.sequences * most_parts_);
  }

  int64_t size() const override { return std::ssize(starts_) - 1; }

  void load(MicroBatch& batch, int64_t epoch, int64_t index) const override {
    begin_batch(batch, index, size());
    const int64_t chosen = shuffled(options_, index, size(), epoch);
    for (int64_t s = starts_[chosen]; s < starts_[chosen + 1]; ++s) append_sample(batch, epoch, s);
  }

  int64_t samples() const override { return std::ssize(samples_); }
  Range sample_at(int64_t number) const override { return samples_[number]; }
  void append_sample(MicroBatch& batch, int64_t epoch, int64_t number) const override {
    append(batch, epoch, samples_[number], true);
  }

 private:
  void drop_long_samples() {
    if (samples_.empty()) {
      throw InputError("{} has only empty lines, which --sample-break-mode complete_doc drops. Choose another mode.",
                       corpus_.info().path.string());
    }
    const auto too_long = [&](Range sample) { return sample.size() > length_limit(options_); };
    const auto found = std::ranges::find_if(samples_, too_long);
    if (found == samples_.end()) return;
    const Range first = *found;
    skipped_ = static_cast<int64_t>(std::erase_if(samples_, too_long));
    if (!options_.skip_invalid_size || samples_.empty()) refuse_long_sample(corpus_, options_, first);
  }

  // No two samples compare equal, so the order is the same with any standard library.
  void sort_by_length() {
    const uint64_t key = stream_key(options_, RandomStream::ties, 0);
    uint64_t comparisons = 0;
    std::sort(samples_.begin(), samples_.end(), [&](Range a, Range b) {
      if (++comparisons % (1U << 20) == 0) activity::tick();
      if (a.size() != b.size()) return a.size() < b.size();
      return options_.shuffle ? keyed_random(key, a.begin) < keyed_random(key, b.begin) : a.begin < b.begin;
    });
  }

  std::vector<Range> samples_;
  std::vector<int64_t> starts_;
};

}  // namespace

std::unique_ptr<SamplePlan> plan_language_modeling(const Corpus& corpus, const BatchOptions& options) {
  if (options.packs(corpus.info())) return plan_conversations(corpus, options);
  check_batch_options(options);
  std::unique_ptr<SamplePlan> plan;
  if (options.break_mode == BreakMode::none) {
    plan = std::make_unique<StreamPlan>(corpus, options);
  } else {
    plan = std::make_unique<IndexedPlan>(corpus, options);
  }
  check_batch_limits(plan->limits());
  return plan;
}

}  // namespace weft
