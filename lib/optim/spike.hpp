#pragma once

#include "optim/trend.hpp"

namespace weft {

// Whether the loss has left its level and not come back. Updates are counted over the whole run, through any reset.
struct Spike {
  int64_t since = 0;  // the update at which it showed; 0 if there is none, or it has healed
  double level = 0;   // of the loss before it
  double lowest = 0;  // of any level so far, against which a slow rise shows

  void open(int64_t update, double level_before) {
    if (since == 0) *this = {update, level_before, lowest};
  }

  // After an update's loss has been added to the trend.
  void follow(int64_t update, double loss, const Trend& trend) {
    if (since != 0 && since < update && std::max(loss, trend.mean) <= 1.1 * level) since = 0;
    if (trend.count < 10) return;
    if (lowest == 0 || trend.mean < lowest) lowest = trend.mean;
    if (trend.mean > 1.25 * lowest) open(update, lowest);
  }
};

}  // namespace weft
