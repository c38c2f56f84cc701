#pragma once

#include "train/forecast.hpp"
#include "train/remedy.hpp"

namespace weft {

// All that `weft plan` has to say of a run on a cluster.
struct PlanReport {
  struct Row {
    Footprint footprint;
    Forecast forecast;
  };

  // `utilization` is the share of the device's peak that rates.flops stands for.
  PlanReport(const RunShape& shape, const Planner& planner, const Rates& assumed, double utilization);

  std::string text() const;
  std::string json() const;

  RunShape run;
  Cluster cluster;
  Rates rates;
  double share_of_peak;
  Row asked;
  std::vector<Row> compared;  // the same flags at each shard size
  std::optional<Remedy> recommended;
  std::optional<Row> fastest;  // of those compared that fit, if it clearly beats the recommended
  double recommended_seconds = 0;
  LastResorts otherwise;
};

}  // namespace weft
