#include "health/stragglers.hpp"

#include <array>

#include "core/log.hpp"

namespace weft {
namespace {

constexpr int64_t kWindowUpdates = 5;
constexpr int64_t kStrikes = 4;
constexpr int64_t kStrikesBetweenWarnings = 200;
constexpr double kSlowRatio = 1.3;

}  // namespace

void StragglerWatch::update(int64_t local_tokens, double busy_seconds) {
  using Op = Communicator::Op;
  tokens_ += local_tokens;
  seconds_ += busy_seconds;
  if (++updates_ % kWindowUpdates != 0 || world_.size() == 1) return;
  const double seconds = std::exchange(seconds_, 0);
  const auto tokens = static_cast<double>(std::exchange(tokens_, 0));
  const double cost = tokens > 0 ? seconds / tokens : 0;

  std::array sums{cost, tokens > 0 ? 1.0 : 0.0};
  world_.all().all_reduce(std::span<double>(sums), Op::sum);
  const double worst = world_.all().reduced(cost, Op::max);
  const double ratio = sums[1] > 1 ? worst / ((sums[0] - worst) / (sums[1] - 1)) : 0;
  const bool is_slow = cost == worst && ratio >= kSlowRatio;
  const auto slowest = static_cast<int>(world_.all().reduced(int64_t{is_slow ? world_.rank() : -1}, Op::max));

  strikes_ = std::exchange(suspect_, slowest) == slowest ? strikes_ + 1 : 1;
  if (slowest < 0 || strikes_ % kStrikesBetweenWarnings != kStrikes) return;
  log::warn(
      "{} has been the slowest for {} updates: it takes {:.1f} times as long per token as the rest, who wait for "
      "it. Look for other load on that host, throttling, or a narrower binding.{}",
      world_.name_of(slowest), strikes_ * kWindowUpdates, ratio,
      deals_experts_ ? " With --expert-parallel, its experts may also be the busiest: see --balance-loss." : "");
}

}  // namespace weft
