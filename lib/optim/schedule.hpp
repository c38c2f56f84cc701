#pragma once

#include <optional>
#include <vector>

#include "core/numbers.hpp"

namespace weft {

enum class ScheduleKind { fixed, polynomial_decay, inverse_sqrt, cosine };

// fairseq's flags of the same names.
struct ScheduleOptions {
  ScheduleKind kind = ScheduleKind::fixed;
  std::vector<double> lr{0.25};  // the peak; under `fixed`, one for each epoch, the last repeating
  std::optional<int64_t> warmup_updates;
  std::optional<double> warmup_init_lr;
  int64_t max_update = 0;
  // polynomial_decay
  std::optional<int64_t> total_num_update;
  double end_learning_rate = 0;
  double power = 1;
  // cosine
  double min_lr = 0;
  std::optional<int64_t> lr_period_updates;
  double t_mult = 1;
  double lr_shrink = 0.1;
};

// The learning rate as a pure function of progress, so it has no state to save.
class Schedule {
 public:
  // Throws InputError for options that do not define a rate.
  explicit Schedule(ScheduleOptions options);

  // The rate of the update that follows `completed` others. Epochs count from 1.
  double rate(int64_t completed, int64_t epoch) const;

  int64_t warmup_updates() const { return warmup_; }

 private:
  double cosine(int64_t after_warmup) const;

  ScheduleOptions options_;
  int64_t warmup_;
  int64_t length_ = 0;  // the last update of polynomial_decay, or the first period of cosine
};

}  // namespace weft
