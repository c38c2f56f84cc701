#pragma once

#include "batch/batch_plan.hpp"

namespace weft {

// The sentence pairs of a corpus that fit the options' limits, sorted by length. Lengths count language tokens.
class SentencePairs {
 public:
  // Both sides must outlive this.
  SentencePairs(const ParallelCorpus& corpus, const BatchOptions& options);

  int64_t size() const { return std::ssize(pairs_); }
  int64_t skipped() const { return source_.text->info().documents - size(); }
  int32_t source_length(int64_t index) const { return pairs_[index].source_length; }
  int32_t target_length(int64_t index) const { return pairs_[index].target_length; }

  // The decoder's input begins with `start`, or else with the target's last token. The keys are for dropout.
  void append(MicroBatch& batch, int64_t index, std::optional<int32_t> start, uint64_t source_key,
              uint64_t target_key) const;

 private:
  struct Pair {
    int64_t source_begin;
    int64_t target_begin;
    int32_t source_length;
    int32_t target_length;
  };
  struct Side {
    const Corpus* text;
    std::optional<int32_t> opening;

    int64_t added() const { return opening ? 1 : 0; }
    void append(Range sentence, std::vector<int32_t>& ids, std::vector<int32_t>& offsets) const;
  };

  std::string objection(const BatchOptions& options, bool is_source, int64_t line, int64_t length) const;
  void collect(const BatchOptions& options);
  void sort_by_length(const BatchOptions& options);

  Side source_;
  Side target_;
  std::vector<Pair> pairs_;
};

}  // namespace weft
