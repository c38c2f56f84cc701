#pragma once

#include <span>

#include "batch/batch_plan.hpp"

// Several pairs of languages in one epoch.
namespace weft {

// fairseq's --sampling-method, --sampling-temperature and --virtual-data-size.
struct PairSampling {
  enum class Method { concat, uniform, temperature };
  Method method = Method::concat;
  double temperature = 1.5;
  std::optional<int64_t> virtual_data_size;
};

// An epoch's samples from each of the pairs that have these numbers of sentences. By fairseq's rule the largest pair
// is seen once, unless the epoch would then be more than 1.5 times all the data.
std::vector<int64_t> samples_per_epoch(const std::vector<int64_t>& sentences, const PairSampling& sampling);

struct MixedPlan {
  std::unique_ptr<BatchPlan> plan;
  std::vector<int64_t> sentences;  // of each pair, without those that are skipped
  std::vector<int64_t> samples;    // of each pair, in every epoch
};

// As plan_translation(), with the pairs mixed in each micro-batch. An epoch has each of a pair's sentences equally
// often, give or take one, and so has any run of epochs. The corpora must outlive the plan.
MixedPlan plan_mixed_translation(std::span<const ParallelCorpus* const> pairs, const BatchOptions& options,
                                 const PairSampling& sampling);

}  // namespace weft
