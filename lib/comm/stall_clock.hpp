#pragma once

#include <deque>
#include <optional>
#include <utility>

#include "core/activity.hpp"
#include "kernels/cuda/timeline.hpp"

namespace weft {

// Times the compute stream's waits for lanes, by looking from the host. A wait that is under way at two looks has
// lasted from one to the other, so the sum is never too high.
class StallClock {
 public:
  // The compute stream waits for `number` of `lane` straight after its mark `after`.
  void add(int64_t after, const Timeline& lane, int64_t number) {
    forget_finished();
    waits_.push_back({after, &lane, number, std::nullopt});
  }

  // The lanes must have been polled since the compute stream was.
  void look(int64_t compute_passed) {
    forget_finished();
    if (waits_.empty() || waits_.front().after > compute_passed) return;
    if (const auto since_last = std::exchange(waits_.front().seen, Stopwatch())) seconds_ += since_last->seconds();
  }

  double seconds() const { return seconds_; }

 private:
  struct Wait {
    int64_t after;
    const Timeline* lane;
    int64_t number;
    std::optional<Stopwatch> seen;
  };

  void forget_finished() {
    while (!waits_.empty() && waits_.front().number <= waits_.front().lane->passed()) waits_.pop_front();
  }

  std::deque<Wait> waits_;
  double seconds_ = 0;
};

}  // namespace weft
