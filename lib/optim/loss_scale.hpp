#pragma once

#include <optional>

#include "core/numbers.hpp"

namespace weft {

// fairseq's --fp16-init-scale, --fp16-scale-window, --fp16-scale-tolerance, --min-loss-scale, --threshold-loss-scale.
struct LossScaleOptions {
  double initial = 128;
  std::optional<int64_t> window;  // by default 16,384 over the micro-batches of an update
  double tolerance = 0;
  double minimum = 1e-4;
  double threshold = 0;
};

// The factor that keeps fp16 gradients in range. All of it is saved, so a resumed run rescales where an unbroken one
// would.
struct LossScale {
  double scale = 1;
  int64_t clean_steps = 0;  // since the last overflow
  int64_t attempts = 0;     // since the last rescale
  int64_t overflows = 0;    // among those

  void after_clean_step(const LossScaleOptions& options, int64_t batches_per_update);

  // Returns false if the scale has fallen to the minimum.
  bool after_overflow(const LossScaleOptions& options);
};

}  // namespace weft
