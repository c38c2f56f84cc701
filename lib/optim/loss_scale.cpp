#include "optim/loss_scale.hpp"

namespace weft {

void LossScale::after_clean_step(const LossScaleOptions& options, int64_t batches_per_update) {
  ++attempts;
  if (++clean_steps % options.window.value_or(std::max<int64_t>(16384 / batches_per_update, 1)) != 0) return;
  scale *= 2;
  attempts = 0;
}

bool LossScale::after_overflow(const LossScaleOptions& options) {
  clean_steps = 0;
  if (static_cast<double>(++overflows) / static_cast<double>(++attempts) >= options.tolerance) {
    scale = std::max(scale / 2, options.threshold);
    attempts = 0;
    overflows = 0;
  }
  return scale > options.minimum;
}

}  // namespace weft
