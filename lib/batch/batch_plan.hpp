#pragma once

#include <memory>
#include <optional>

#include "batch/micro_batch.hpp"
#include "corpus/corpus.hpp"
#include "corpus/parallel_corpus.hpp"

namespace weft {

enum class BreakMode { none, complete, complete_doc, eos };

// fairseq's flags of the same names.
struct BatchOptions {
  BreakMode break_mode = BreakMode::none;
  int64_t tokens_per_sample = 1024;
  int64_t batch_size = 0;  // 0 is no limit, but one of these two must be set
  int64_t max_tokens = 0;
  int64_t required_batch_size_multiple = 8;
  int64_t max_positions = 1024;    // a longer sample, or one longer than max_tokens, is an InputError...
  bool skip_invalid_size = false;  // ...unless this is set
  int64_t max_source_positions = 1024;
  bool shuffle = true;
  uint64_t seed = 1;

  std::optional<bool> isolate_documents;
  bool has_tokens_per_sample = false;  // whether the user gave it, and it so limits a conversation

  bool isolates(const CorpusInfo& corpus) const { return isolate_documents.value_or(corpus.has_scored); }
  bool packs(const CorpusInfo& corpus) const { return corpus.has_scored && isolates(corpus); }
};

// What an epoch's tokens cost, on average.
struct BatchWork {
  double scored_share = 1;  // only these reach the head
  int64_t length = 0;       // of the sequence that a token is in; 0 if that is taken to be the longest

  int64_t length_within(const BatchLimits& limits) const {
    return length > 0 ? std::min(length, limits.length) : limits.length;
  }
};

// An epoch as a list of micro-batches: a pure function of the corpus, the options and the epoch. Every epoch has the
// same number of them, and uses each sample once. Any thread may call it.
class BatchPlan {
 public:
  virtual ~BatchPlan() = default;

  virtual int64_t size() const = 0;
  BatchLimits limits() const { return limits_; }
  int64_t skipped_samples() const { return skipped_; }
  BatchWork work() const { return work_; }

  // Only where conversations are packed: the tokens that a micro-batch has room for, and the outcome for the log.
  int64_t capacity() const { return capacity_; }
  virtual std::string summary() const { return ""; }

  // Only for a mix by --data-weights: the length of each micro-batch's `tokens_by_corpus`.
  virtual int64_t corpora() const { return 0; }

  // Overwrites `batch`, keeping its capacity. Epochs count from 1.
  virtual void load(MicroBatch& batch, int64_t epoch, int64_t index) const = 0;

  // The same for one of the micro-batches of an `update`. Together they have the samples that load() gives them, but a
  // plan may move samples between them, so that no rank waits for another.
  virtual void load_share(MicroBatch& batch, int64_t epoch, int64_t index, Range /*update*/) const {
    load(batch, epoch, index);
  }

  // Makes this token the first input of each of a language model's documents, or of a decoder's sentences. It
  // changes neither the size nor the limits. Call it before any load().
  virtual void begin_documents_with(std::optional<int32_t> token) { start_token_ = token; }

 protected:
  BatchLimits limits_;
  BatchWork work_;
  int64_t capacity_ = 0;
  int64_t skipped_ = 0;
  std::optional<int32_t> start_token_;
};

// A plan that also gives its samples singly, for a mix of corpora. Their numbers do not depend on the size of a batch.
class SamplePlan : public BatchPlan {
 public:
  virtual int64_t samples() const = 0;

  // Its targets. None is shorter than the first, but for a stream's last.
  virtual Range sample_at(int64_t number) const = 0;
  virtual void append_sample(MicroBatch& batch, int64_t epoch, int64_t number) const = 0;

  // The most sequences that a sample makes.
  int64_t most_parts() const { return most_parts_; }

 protected:
  int64_t most_parts_ = 1;
};

// The corpus must outlive the plan.
std::unique_ptr<SamplePlan> plan_language_modeling(const Corpus& corpus, const BatchOptions& options);

// What that gives for a corpus with /scored whose documents are isolated: each is a sequence, whole and with nothing
// before it, and micro-batches are filled with them.
std::unique_ptr<SamplePlan> plan_conversations(const Corpus& corpus, const BatchOptions& options);

// fairseq's --context-window, for evaluation. The corpus is cut into samples of `tokens_per_sample - window` tokens.
// Each is given up to `window` tokens of those before it, which the model reads but is not scored on. So every token is
// still scored once. The corpus must outlive the plan.
std::unique_ptr<BatchPlan> plan_with_context(const Corpus& corpus, const BatchOptions& options, int64_t window);

// Pairs are sorted by length and batched once, by fairseq's rule, and each epoch takes the batches in a new order.
// The decoder's input is the target with its last token moved to the front. Both sides must outlive the plan.
std::unique_ptr<BatchPlan> plan_translation(const ParallelCorpus& corpus, const BatchOptions& options);

}  // namespace weft
