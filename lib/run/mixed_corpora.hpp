#pragma once

#include <functional>

#include "run/options.hpp"
#include "run/split.hpp"

// --data-weights: each folder of DATA is a corpus with a share of the tokens.
namespace weft {

// One split with all the corpora, for training. Throws InputError if they cannot train one model.
Split open_corpus_mix(const DataOptions& data);

// A split for each of the corpora that have this subset, for scoring. Warns of those that have not.
std::vector<Split> open_split_of_each_corpus(const Path& data, const std::string& subset);

// Makes the plan of a mixed split, and logs each corpus's share. `skips` tells whether a corpus's samples that are too
// long are skipped.
void plan_corpus_mix(Split& split, const DataOptions& data, const BatchOptions& batches,
                     const std::function<bool(const CorpusInfo&)>& skips);

// Puts the mix where `progress` has its corpora, and then `skipped` micro-batches further. Logs how often each will
// have been read when the run ends. Like the next, it does nothing to a split that is no mix.
void resume_corpus_mix(const Split& split, const TrainOptions& options, int64_t skipped, Progress& progress);

// Brings the corpora's places in `progress` up to its next micro-batch.
void record_corpus_places(const Split& split, Progress& progress);

}  // namespace weft
