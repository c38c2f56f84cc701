#include "train/auditor.hpp"

#include <algorithm>
#include <cmath>

#include "core/activity.hpp"
#include "core/log.hpp"

namespace weft {
namespace {

// A spike's audit takes as long as three updates. After the first few, there is one in every two intervals at most.
constexpr int64_t kSpikesAtOnce = 4;
constexpr int64_t kIntervalsPerSpike = 2;

}  // namespace

class Auditor::Timed {
 public:
  explicit Timed(double& busy_seconds) : busy_seconds_(busy_seconds) {}
  ~Timed() { busy_seconds_ += watch_.seconds() - (activity::seconds_waiting() - waited_before_); }
  Timed(const Timed&) = delete;
  Timed& operator=(const Timed&) = delete;

 private:
  double& busy_seconds_;
  activity::InPhase phase_{Phase::audit};
  Stopwatch watch_;
  double waited_before_ = activity::seconds_waiting();
};

Auditor::Auditor(const TrainOptions& options, Solver& solver, BatchFeed& feed, StopVote& stop, Progress& progress,
                 const Mesh& mesh, const Device& device)
    : options_(options),
      interval_(options.audit_interval),
      solver_(solver),
      progress_(progress),
      layout_(mesh.layout()),
      audit_(solver, feed, stop, progress, mesh, device),
      is_overdue_(progress.work() - progress.audited_work >= interval_) {
  if (interval_ > 0) {
    audit_.describe(interval_);
  } else {
    log::info("audits: none, so a rank that computes wrongly is not found");
  }
}

// In fp16 a gradient overflows as a matter of course, whenever the loss scale has grown too large.
UpdateResult Auditor::review(const UpdatePlan& step, const UpdateResult& result) {
  if (interval_ == 0) return result;
  bool ends_the_run = false;
  if (result.outcome == UpdateResult::Outcome::not_finite) {
    LossScale scale = progress_.loss_scale;
    ends_the_run = options_.backend.dtype != DType::f16 || !scale.after_overflow(options_.solver.loss_scale);
    if (!ends_the_run && std::isfinite(result.totals.loss) && step.loss_scale > 1) return result;
  } else if (!is_spike(result)) {
    return result;
  }
  if (!ends_the_run) {
    const int64_t price = kIntervalsPerSpike * interval_;
    if (spike_debt_ + price > kSpikesAtOnce * price) {
      log::info("update {} is not audited, since so many have been of late", step.number);
      return result;
    }
    spike_debt_ += price;
  }
  const Timed timed(busy_seconds_);
  return audit_.repeat_update(step, result);
}

bool Auditor::is_spike(const UpdateResult& result) const {
  return result.totals.tokens > 0 && (progress_.loss_trend.is_spike(result.totals.loss_bits(), kLossSpikeRatio) ||
                                      progress_.norm_trend.is_spike(result.gradient_norm, kNormSpikeRatio));
}

void Auditor::after_update(const UpdatePlan& step, Next next) {
  spike_debt_ = std::max<int64_t>(spike_debt_ - 1, 0);
  rounds_ += step.update.rounds(layout_, 0);
  if (interval_ > 0) {
    if (!std::exchange(is_overdue_, false) && !is_due(step.number) && !affords_save(next)) return;
    const Timed timed(busy_seconds_);
    if (audit_.spot_check(step) != Audit::Outcome::passed) return;
  }
  progress_.audited_work = progress_.work();
}

// With local updates it waits for the next merge, when other replicas can be compared, unless merges are the rarer.
bool Auditor::is_due(int64_t number) const {
  const int64_t merges = solver_.link().period();
  const int64_t period = merges <= interval_ ? merges : 1;
  return number % period == 0 && number % interval_ < period;
}

// A checkpoint that has been audited is one to go back to. It may cost two passes in every `interval_`. The last
// is the run's result, so all of the run pays for its audit, however short this launch has been.
bool Auditor::affords_save(Next next) {
  if (next == Next::update) return false;
  const int64_t rounds = next == Next::last_save ? std::max(rounds_, progress_.work()) : rounds_ - rounds_at_saving_;
  if (2 * rounds < interval_ * audit_.spot_check_passes()) return false;
  rounds_at_saving_ = rounds_;
  return true;
}

}  // namespace weft
