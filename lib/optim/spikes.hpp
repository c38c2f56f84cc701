#pragma once

#include <cmath>
#include <vector>

#include "core/numbers.hpp"

namespace weft {

inline constexpr double kLossSpikeRatio = 1.25;
inline constexpr double kNormSpikeRatio = 4;

// The recent level and scatter of a series, such as the loss, against which a spike shows.
struct Trend {
  int64_t count = 0;
  double mean = 0;
  double variance = 0;

  // Far outside the usual scatter, and at least `ratio` times the usual level.
  bool is_spike(double value, double ratio) const {
    return count >= 10 && value > ratio * mean && value > mean + 5 * std::sqrt(variance);
  }

  void add(double value) {
    const double weight = std::max(1.0 / static_cast<double>(++count), 0.1);
    const double step = value - mean;
    mean += weight * step;
    variance = (1 - weight) * (variance + weight * step * step);
  }
};

// The times that the loss has left its level and not come back. Updates count over the whole run, through any reset.
struct Spikes {
  struct Spike {
    int64_t since = 0;  // the update at which it showed
    double level = 0;   // of the loss before it; 0 if there was none yet
  };

  // Whatever comes this soon after a spike is part of it. Then the loss has a new level, from which it can spike again.
  static constexpr int64_t kSettlingUpdates = 100;
  static constexpr size_t kMost = 4;  // since each keeps checkpoints

  std::vector<Spike> open;  // the oldest first
  double lowest = 0;        // of the levels since the last one settled, against which a slow rise shows

  void add(int64_t update, double level) {
    if (open.empty() || (open.size() < kMost && update > open.back().since + kSettlingUpdates))
      open.push_back({update, level});
  }

  // After an update's loss has been added to the trend.
  void follow(int64_t update, double loss, const Trend& trend) {
    std::erase_if(open, [&](const Spike& spike) {
      return spike.since < update && (spike.level == 0 || std::max(loss, trend.mean) <= 1.1 * spike.level);
    });
    if (trend.count < 10) return;
    const bool settles = !open.empty() && update == open.back().since + kSettlingUpdates;
    if (settles || lowest == 0 || trend.mean < lowest) lowest = trend.mean;
    if (trend.mean > 1.25 * lowest) add(update, lowest);
  }
};

}  // namespace weft
