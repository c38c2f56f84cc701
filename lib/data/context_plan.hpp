#pragma once

#include "data/batch_plan.hpp"

namespace weft {

// fairseq's --context-window, for evaluation. The corpus is cut into samples of `tokens_per_sample - window` tokens.
// Each is given up to `window` tokens of those before it, which the model reads but is not scored on. So every token is
// still scored once. The corpus must outlive the plan.
std::unique_ptr<BatchPlan> plan_with_context(const Corpus& corpus, const BatchOptions& options, int64_t window);

}  // namespace weft
