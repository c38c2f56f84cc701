#include "optim/schedule.hpp"

#include <cmath>
#include <numbers>

namespace weft {

Schedule::Schedule(ScheduleOptions options)
    : options_(std::move(options)),
      warmup_(options_.warmup_updates.value_or(options_.kind == ScheduleKind::inverse_sqrt ? 4000 : 0)) {
  if (options_.lr.size() != 1 && options_.kind != ScheduleKind::fixed) {
    throw InputError("--lr takes a list only with --lr-scheduler fixed. Give one rate.");
  }
  switch (options_.kind) {
    case ScheduleKind::fixed:
      break;
    case ScheduleKind::polynomial_decay:
      length_ = options_.total_num_update.value_or(options_.max_update);
      if (length_ <= 0) throw InputError("--lr-scheduler polynomial_decay needs --total-num-update or --max-update.");
      break;
    case ScheduleKind::inverse_sqrt:
      if (warmup_ == 0) throw InputError("--lr-scheduler inverse_sqrt needs --warmup-updates of 1 or more.");
      break;
    case ScheduleKind::cosine:
      length_ = options_.lr_period_updates.value_or(options_.max_update - warmup_);
      if (length_ <= 0) {
        throw InputError("--lr-scheduler cosine needs --lr-period-updates, or a --max-update above --warmup-updates.");
      }
      if (options_.lr[0] <= options_.min_lr) throw InputError("--lr-scheduler cosine needs --lr above --min-lr.");
      break;
  }
}

double Schedule::rate(int64_t completed, int64_t epoch) const {
  const double peak = options_.lr[std::min(epoch, std::ssize(options_.lr)) - 1];
  const auto n = static_cast<double>(completed);
  const auto warmup = static_cast<double>(warmup_);
  const auto rise_from = [&](double start) { return start + n * (peak - start) / warmup; };
  switch (options_.kind) {
    case ScheduleKind::fixed:
      return n < warmup ? peak * (n + 1) / warmup : peak;
    case ScheduleKind::polynomial_decay: {
      if (warmup > 0 && n <= warmup) return rise_from(0);
      const double end = options_.end_learning_rate;
      if (completed >= length_) return end;
      return end + (peak - end) * std::pow(1 - (n - warmup) / (static_cast<double>(length_) - warmup), options_.power);
    }
    case ScheduleKind::inverse_sqrt:
      return n < warmup ? rise_from(options_.warmup_init_lr.value_or(0)) : peak * std::sqrt(warmup / n);
    case ScheduleKind::cosine:
      return n < warmup ? rise_from(options_.warmup_init_lr.value_or(options_.min_lr)) : cosine(completed - warmup_);
  }
  return peak;
}

double Schedule::cosine(int64_t after_warmup) const {
  auto t = static_cast<double>(after_warmup);
  auto period = static_cast<double>(length_);
  double restarts = 0;
  if (options_.t_mult == 1) {
    restarts = std::floor(t / period);
    t -= restarts * period;
  } else {
    while (t >= period) {
      t -= period;
      period *= options_.t_mult;
      ++restarts;
    }
  }
  const double floor = options_.min_lr;
  const double wave = (1 + std::cos(std::numbers::pi * t / period)) / 2;
  return (floor + (options_.lr[0] - floor) * wave) * std::pow(options_.lr_shrink, restarts);
}

}  // namespace weft
