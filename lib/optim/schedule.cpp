#include "optim/schedule.hpp"

#include <array>
#include <cmath>
#include <numbers>

namespace weft {
namespace {

double ratio(int64_t part, int64_t whole) {
  return static_cast<double>(part) / static_cast<double>(whole);
}

double warming_up(double start, double peak, int64_t completed, int64_t warmup) {
  return start + static_cast<double>(completed) * (peak - start) / static_cast<double>(warmup);
}

Schedule fixed(const ScheduleOptions& options) {
  const int64_t warmup = options.warmup_updates.value_or(0);
  return {warmup, [=](int64_t n, int64_t epoch) {
            const double peak = options.lr[std::min(epoch, std::ssize(options.lr)) - 1];
            return n < warmup ? warming_up(0, peak, n + 1, warmup) : peak;
          }};
}

Schedule polynomial_decay(const ScheduleOptions& options) {
  const int64_t warmup = options.warmup_updates.value_or(0);
  const int64_t last = options.total_num_update.value_or(options.max_update);
  if (last <= 0) throw InputError("--lr-scheduler polynomial_decay needs --total-num-update or --max-update.");
  return {warmup, [=](int64_t n, int64_t) {
            if (warmup > 0 && n <= warmup) return warming_up(0, options.lr[0], n, warmup);
            const double end = options.end_learning_rate;
            if (n >= last) return end;
            return end + (options.lr[0] - end) * std::pow(1 - ratio(n - warmup, last - warmup), options.power);
          }};
}

Schedule inverse_sqrt(const ScheduleOptions& options) {
  const int64_t warmup = options.warmup_updates.value_or(4000);
  if (warmup == 0) throw InputError("--lr-scheduler inverse_sqrt needs --warmup-updates of 1 or more.");
  return {warmup, [=](int64_t n, int64_t) {
            if (n < warmup) return warming_up(options.warmup_init_lr.value_or(0), options.lr[0], n, warmup);
            return options.lr[0] * std::sqrt(ratio(warmup, n));
          }};
}

Schedule cosine(const ScheduleOptions& options) {
  const int64_t warmup = options.warmup_updates.value_or(0);
  const int64_t first_period = options.lr_period_updates.value_or(options.max_update - warmup);
  const double floor = options.min_lr;
  if (first_period <= 0)
    throw InputError("--lr-scheduler cosine needs --lr-period-updates, or a --max-update above --warmup-updates.");
  if (options.lr[0] <= floor) throw InputError("--lr-scheduler cosine needs --lr above --min-lr.");
  return {warmup, [=](int64_t n, int64_t) {
            if (n < warmup) return warming_up(options.warmup_init_lr.value_or(floor), options.lr[0], n, warmup);
            auto t = static_cast<double>(n - warmup);
            auto period = static_cast<double>(first_period);
            double restarts = options.t_mult == 1 ? std::floor(t / period) : 0;
            for (t -= restarts * period; t >= period; ++restarts) t -= std::exchange(period, period * options.t_mult);
            const double wave = (1 + std::cos(std::numbers::pi * t / period)) / 2;
            return (floor + (options.lr[0] - floor) * wave) * std::pow(options.lr_shrink, restarts);
          }};
}

// Warm-up, stable, decay. No rate before the decay depends on where or how it ends, so runs can share that part.
Schedule wsd(const ScheduleOptions& options) {
  if (!options.decay_updates)
    throw InputError(
        "--lr-scheduler wsd needs --decay-updates: a fifth of --max-update or more, or 0 to hold the rate.");
  const int64_t warmup = options.warmup_updates.value_or(0);
  const int64_t decay = *options.decay_updates;
  const int64_t last = options.max_update;
  if (decay > 0 && last == 0) throw InputError("--decay-updates needs --max-update, where the decay ends.");
  if (decay > 0 && last - decay < warmup) {
    throw InputError(
        "--warmup-updates {} and --decay-updates {} do not fit in --max-update {}. Shorten them, or raise that.",
        warmup, decay, last);
  }
  if (options.lr[0] < options.min_lr) throw InputError("--lr-scheduler wsd needs an --lr of at least --min-lr.");
  return {warmup, [=](int64_t n, int64_t) {
            if (n < warmup) return warming_up(options.warmup_init_lr.value_or(0), options.lr[0], n, warmup);
            if (decay == 0 || n <= last - decay) return options.lr[0];
            return std::lerp(options.min_lr, options.lr[0], ratio(std::max<int64_t>(last - n, 0), decay));
          }};
}

constexpr std::array kSchedules{std::pair{"fixed", &fixed}, std::pair{"polynomial_decay", &polynomial_decay},
                                std::pair{"inverse_sqrt", &inverse_sqrt}, std::pair{"cosine", &cosine},
                                std::pair{"wsd", &wsd}};

}  // namespace

std::vector<std::string> Schedule::names() {
  std::vector<std::string> all;
  all.reserve(kSchedules.size());
  for (const auto& [name, make] : kSchedules) all.emplace_back(name);
  return all;
}

Schedule Schedule::of(const ScheduleOptions& options) {
  if (options.lr.size() != 1 && options.lr_scheduler != "fixed")
    throw InputError("--lr takes a list only with --lr-scheduler fixed. Give one rate.");
  for (const auto& [name, make] : kSchedules) {
    if (options.lr_scheduler == name) return make(options);
  }
  throw InputError("--lr-scheduler {} is not known.", options.lr_scheduler);
}

}  // namespace weft
