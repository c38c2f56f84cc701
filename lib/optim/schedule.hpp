#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "core/numbers.hpp"

namespace weft {

// fairseq's flags of the same names, and those of wsd.
struct ScheduleOptions {
  std::string lr_scheduler = "fixed";
  std::vector<double> lr{0.25};  // the peak; under `fixed`, one for each epoch, the last repeating
  int64_t max_update = 0;
  std::optional<int64_t> warmup_updates;
  std::optional<double> warmup_init_lr;
  std::optional<int64_t> total_num_update;
  double end_learning_rate = 0;
  double power = 1;
  double min_lr = 0;
  std::optional<int64_t> lr_period_updates;
  double t_mult = 1;
  double lr_shrink = 0.1;
  std::optional<int64_t> decay_updates;

  // The flags that only some schedules have: the name, the member, its least value, those schedules, and the help.
  template <class Visit>
  void for_each_own_flag(const Visit& flag) {
    flag("warmup-init-lr", warmup_init_lr, -1, "inverse_sqrt, cosine, wsd", "where the warm-up starts.");
    flag("total-num-update", total_num_update, 1, "polynomial_decay", "its end. By default --max-update.");
    flag("end-learning-rate", end_learning_rate, 0, "polynomial_decay", "the last rate.");
    flag("power", power, 0, "polynomial_decay", "the exponent.");
    flag("lr-period-updates", lr_period_updates, 1, "cosine", "the first period. By default up to --max-update.");
    flag("t-mult", t_mult, 1, "cosine", "how much longer each period is.");
    flag("lr-shrink", lr_shrink, 0, "cosine", "how much lower each period is.");
    flag("decay-updates", decay_updates, 0, "wsd", "the rate falls over this many before --max-update; 0 holds it.");
  }
};

// The learning rate as a pure function of progress, so it has no state to save.
struct Schedule {
  static std::vector<std::string> names();

  // Throws InputError for options that do not define a rate.
  static Schedule of(const ScheduleOptions& options);

  int64_t warmup_updates = 0;

  // The rate of the update that follows `completed` others. Epochs count from 1.
  std::function<double(int64_t completed, int64_t epoch)> rate;
};

}  // namespace weft
