#pragma once

#include "kernels/attention_choice.hpp"
#include "plan/advice.hpp"
#include "plan/outlook.hpp"

namespace weft {

// All that `weft plan` has to say of a run on a cluster.
struct PlanReport {
  struct Row {
    Footprint footprint;
    Forecast forecast;
  };

  // A whole run on one layout. What is absent has no known end.
  struct Totals {
    Totals(const RunShape& run, const Footprint& footprint, const Forecast& update);

    Outlook outlook;
    int64_t idle_ranks;  // that get no micro-batch in an update
    int64_t checkpoint_bytes;
    std::optional<double> seconds;
    std::optional<int64_t> disk_bytes;
  };

  PlanReport(const RunShape& shape, const Planner& planner, const Speeds& given);

  // On GPUs, with a current cuDNN that passes its trials at start-up.
  std::optional<AttentionChoice> attention() const;

  std::string text() const;
  std::string json() const;

  RunShape run;
  Cluster cluster;
  Speeds speeds;
  Rates rates;
  Row asked;
  std::vector<Row> compared;  // the same flags at each shard size
  RunAdvice advice;
};

}  // namespace weft
