#pragma once

#include <functional>
#include <vector>

#include "batch/batch_plan.hpp"

// fairseq's rules for cutting a corpus into samples and for gathering samples into batches.
namespace weft {

// Gives each document's tokens and its number. Leaves out documents of no tokens, which only other programs write.
void for_each_document(const Corpus& corpus, const std::function<void(Range, int64_t)>& visit);

// The tokens of each sample, in the order of the corpus, for a break mode that keeps documents whole.
std::vector<Range> cut_at_documents(const Corpus& corpus, BreakMode mode, int64_t tokens_per_sample);

// How many of the samples that fit are taken: a multiple of the required one, unless there are fewer than that.
int64_t trim_to_multiple(const BatchOptions& options, int64_t samples);

// Batch b is samples [starts[b], starts[b + 1]). Each sample must fit by itself.
std::vector<int64_t> batch_starts(int64_t samples, const std::function<int64_t(int64_t)>& length_of,
                                  const BatchOptions& options);

// Raises `limits` to cover each of those batches.
void raise_limits(BatchLimits& limits, const std::vector<int64_t>& starts,
                  const std::function<int64_t(int64_t)>& length_of);

// Both throw InputError.
void check_batch_options(const BatchOptions& options);
void check_batch_limits(const BatchLimits& limits);

// Independent streams of one seed. Resumed runs depend on these values.
enum class RandomStream : uint64_t {
  order = 0xDA7A0001,
  ties = 0xDA7A0002,
  dropout = 0xDA7A0003,
  source_dropout = 0xDA7A0004,
};

uint64_t stream_key(const BatchOptions& options, RandomStream stream, int64_t epoch);

// Which of `count` items comes at place `index` in this epoch.
int64_t shuffled(const BatchOptions& options, int64_t index, int64_t count, int64_t epoch);

// Empties `batch`, which is to become number `index` of `count`.
void begin_batch(MicroBatch& batch, int64_t index, int64_t count);

// One for each of these tokens of the corpus.
void append_dropout_keys(uint64_t key, Range tokens, std::vector<uint32_t>& keys);

}  // namespace weft
