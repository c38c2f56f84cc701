#pragma once

#include <mutex>

#include "batch/batch_feed.hpp"
#include "batch/corpus_place.hpp"

namespace weft {

// Several corpora of a language model in each micro-batch, each with its share of the tokens that count in the loss.
//
// Each corpus is an endless row of samples: its own epochs, in orders that follow from the seed and its digest. Samples
// are drawn from the rows by worst-case fair queueing (WF2Q), so no corpus is ever further from its share than the
// longest sample. Micro-batches take them as they come, until the next does not fit.
//
// Unlike other plans, this one runs on from epoch to epoch, and a micro-batch depends on all before it. Every rank
// follows the draws, which read no file. A corpus's CorpusPlace is all the state that there is.
class CorpusMix final : public BatchPlan {
 public:
  struct Member {
    const Corpus* corpus = nullptr;  // must outlive the mix
    double weight = 0;               // at least one is above 0
    bool skip_invalid_size = false;  // in place of that in the options
  };

  CorpusMix(const std::vector<Member>& members, const BatchOptions& options);

  // As many as the corpora with a weight would have apart, together.
  int64_t size() const override { return batches_; }
  int64_t corpora() const override { return std::ssize(sources_); }
  void load(MicroBatch& batch, int64_t epoch, int64_t index) const override;
  void begin_documents_with(std::optional<int32_t> token) override;

  // Makes `next` the micro-batch that comes `skipped` after these places. A corpus that has none begins anew.
  void resume(BatchPlace next, const std::vector<CorpusPlace>& saved, int64_t skipped = 0);

  // Just before this micro-batch: the members' places, and then those that were saved for other corpora.
  std::vector<CorpusPlace> places_before(BatchPlace next) const;

  // All three count the tokens that are in the loss.
  double share_of(size_t corpus) const;
  int64_t tokens_of(size_t corpus) const { return sources_[corpus].tokens; }
  double mean_batch_tokens() const { return mean_batch_tokens_; }  // from the first micro-batches

 private:
  struct Source {
    BatchOptions options;
    std::unique_ptr<SamplePlan> plan;  // null if its weight is 0
    std::vector<int32_t> scored;       // by sample, if the corpus has /scored
    int64_t tokens = 0;
  };

  // The sample that is next in a corpus.
  struct Head {
    int64_t number = 0;
    int64_t inputs = 0;
    int64_t scored = 0;
  };

  struct Cursor {
    BatchPlace next;
    std::vector<CorpusPlace> places;
    std::vector<Head> heads;
  };

  void add_source(const Member& member, BatchOptions options, int64_t weight);
  void set_limits(const BatchOptions& options);
  void set_work();
  Head head_of(size_t corpus, const CorpusPlace& place) const;
  size_t next_corpus(const Cursor& cursor) const;
  int64_t step(Cursor& cursor, MicroBatch* batch) const;
  void seek(Cursor& cursor, BatchPlace place) const;
  BatchPlace wrapped(BatchPlace place) const;

  std::vector<Source> sources_;
  int64_t weights_ = 0;  // their sum
  int64_t batches_ = 0;
  int64_t most_samples_ = 0;  // in a micro-batch
  double mean_batch_tokens_ = 0;
  Cursor start_;
  std::vector<CorpusPlace> absent_;

  // The first is the thread's that reads ahead, and so has a lock of its own. A run sets it back no further than the
  // second.
  struct Follower {
    std::mutex mutex;
    Cursor cursor;
  };
  mutable Follower loading_;
  mutable Follower saving_;
};

}  // namespace weft
