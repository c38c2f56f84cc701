#pragma once

#include <vector>

#include "optim/trend.hpp"

namespace weft {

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
