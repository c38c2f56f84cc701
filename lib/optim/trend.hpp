#pragma once

#include <cmath>

#include "core/numbers.hpp"

namespace weft {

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

}  // namespace weft
