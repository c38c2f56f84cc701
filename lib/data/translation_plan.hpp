#pragma once

#include <memory>

#include "data/batch_plan.hpp"
#include "data/parallel_corpus.hpp"

namespace weft {

// Pairs are sorted by length and batched once, by fairseq's rule, and each epoch takes the batches in a new order.
// The decoder's input is the target with its </s> moved to the front. Both sides must outlive the plan.
std::unique_ptr<BatchPlan> plan_translation(const ParallelCorpus& corpus, const BatchOptions& options);

}  // namespace weft
