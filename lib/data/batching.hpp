#pragma once

#include <vector>

#include "data/batch_plan.hpp"

// fairseq's rules for cutting a corpus into samples and for gathering samples into batches.
namespace weft {

// The tokens of each sample, in the order of the corpus, for a break mode that keeps documents whole.
std::vector<Range> cut_at_documents(const Corpus& corpus, BreakMode mode, int64_t tokens_per_sample);

// Whether this many samples, padded to the longest, are within the batch size and the token limit.
bool batch_fits(const BatchOptions& options, int64_t samples, int64_t longest);

// How many of the samples that fit are taken: a multiple of the required one, unless there are fewer than that.
int64_t trim_to_multiple(const BatchOptions& options, int64_t samples);

// Batch b is samples [starts[b], starts[b + 1]). Each sample must fit by itself.
std::vector<int64_t> batch_starts(const std::vector<Range>& samples, const BatchOptions& options);

}  // namespace weft
