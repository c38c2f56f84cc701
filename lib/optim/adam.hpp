#pragma once

#include "kernels/ops.hpp"

namespace weft {

struct AdamOptions {
  // fairseq's two optimizers differ only in where epsilon stands: `adam` adds it to sqrt(v) before the bias
  // correction, and `cpu_adam` after, as PyTorch's AdamW does.
  enum class Kind { adam, cpu_adam };
  Kind kind = Kind::adam;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double weight_decay = 0;  // decoupled, on every parameter
};

// The coefficients of the `number`th step, counted from 1.
AdamStep adam_step(const AdamOptions& options, int64_t number, double learning_rate, double gradient_scale);

// What a gradient of this norm is multiplied by. A limit of 0 is no limit.
double clip_factor(double norm, double limit);

// Adam's state for a flat array of weights.
struct AdamMoments {
  Tensor first;
  Tensor second;
};

}  // namespace weft
