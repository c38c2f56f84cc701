#include "train/divergence.hpp"

#include <cmath>

#include "core/log.hpp"

namespace weft {
namespace {

constexpr const char* kGoingBack =
    "go back to a kept checkpoint with --restore-file, and carry on with a lower --lr, with --clip-norm, or past the "
    "batches at fault with --skip-updates or --on-divergence rewind";

}  // namespace

void DivergenceWatch::skip_or_fail(const UpdateResult& result) {
  const int64_t number = progress_.updates + 1;
  const auto diverged = [&, before = progress_](const std::string& symptom, const std::string& rest, bool is_first) {
    Diverged error(symptom + rest, symptom);
    error.before = before;
    if (is_first) error.failed = Update::after(before);
    error.verdict = result.verdict;
    return error;
  };
  if (options_.backend.dtype != DType::f16) {
    const bool too_large = std::isfinite(result.totals.loss) && result.totals.faults > 0;
    const char* what = !std::isfinite(result.totals.loss) ? "loss" : "gradient";
    fail(diverged(fmt::format("the {} of update {} is not finite{}", what, number,
                              too_large ? ", or too large for --reproducible" : ""),
                  fmt::format(", so the weights were not touched. You can {}.", kGoingBack), true));
  }
  const bool is_first_overflow = progress_.loss_scale.clean_steps > 0 || progress_.work() == 0;
  // --threshold-loss-scale may keep the scale above the minimum for ever.
  constexpr int kMostOverflowsAtThreshold = 100;
  const LossScaleOptions& scaling = options_.solver.loss_scale;
  const bool at_threshold = progress_.loss_scale.scale <= scaling.threshold;
  overflows_at_threshold_ = at_threshold && progress_.loss_scale.clean_steps == 0 ? overflows_at_threshold_ + 1 : 0;
  if (!progress_.loss_scale.after_overflow(scaling) || overflows_at_threshold_ == kMostOverflowsAtThreshold) {
    fail(diverged(fmt::format("Minimum loss scale reached ({:g}) at update {}",
                              std::max(scaling.minimum, scaling.threshold), number),
                  fmt::format(": the gradient overflows at any scale. Use --bf16, or {}.", kGoingBack),
                  is_first_overflow));
  }
  log::info("NOTE: gradient overflow detected, ignoring gradient, setting loss scale to: {:#}",
            progress_.loss_scale.scale);
}

bool DivergenceWatch::warn_of_spike(const UpdateRecord& record) {
  if (record.totals.tokens == 0) return false;  // it has no loss
  bool spiked = false;
  const double level = progress_.loss_trend.mean;
  const auto watch = [&](const char* name, Trend& trend, double value, double ratio) {
    if (trend.is_spike(value, ratio)) {
      log::warn("the {} spiked to {:.4g} at update {}, from about {:.4g}. If the run does not recover, {}.", name,
                value, record.number, trend.mean, kGoingBack);
      progress_.spikes.add(progress_.work(), level);
      spiked = true;
    }
    trend.add(value);
  };
  watch("loss", progress_.loss_trend, record.totals.loss_bits(), kLossSpikeRatio);
  watch("gradient norm", progress_.norm_trend, record.gradient_norm, kNormSpikeRatio);
  progress_.spikes.follow(progress_.work(), record.totals.loss_bits(), progress_.loss_trend);
  return spiked;
}

void DivergenceWatch::fail(Diverged error) {
  progress_.spikes.add(progress_.work() + 1, progress_.loss_trend.mean);
  throw std::move(error);
}

void DivergenceWatch::check_validation(double loss) {
  if (std::isfinite(loss)) return;
  const std::string symptom = fmt::format("the validation loss after update {} is not finite", progress_.updates);
  fail({fmt::format("{}. You can {}.", symptom, kGoingBack), symptom});
}

}  // namespace weft
