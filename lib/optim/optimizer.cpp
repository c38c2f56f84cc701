#include "optim/optimizer.hpp"

#include <cmath>

namespace weft {

Names<ParameterGroup> parameter_group_names() {
  using enum ParameterGroup;
  return {{{"blocks", blocks}, {"embeddings", embeddings}, {"head", head}, {"vectors", vectors}}};
}

GroupRates GroupRates::of(const OptimizerOptions& options, ParameterGroup group) {
  return {options.lr_scales.contains(group) ? options.lr_scales.at(group) : 1,
          options.decays(group) ? options.weight_decay : 0};
}

AdamStep adam_step(const OptimizerOptions& options, const OptimizerStep& step, GroupRates rates) {
  const double learning_rate = step.learning_rate * rates.lr_scale;
  const double first_correction = 1 - std::pow(options.beta1, step.number);
  const double second_correction = std::sqrt(1 - std::pow(options.beta2, step.number));
  const double epsilon = options.epsilon * (options.kind == OptimizerOptions::Kind::adam ? 1 : second_correction);
  return {.gradient_scale = static_cast<float>(step.gradient_scale),
          .beta1 = static_cast<float>(options.beta1),
          .beta2 = static_cast<float>(options.beta2),
          .one_minus_beta1 = static_cast<float>(1 - options.beta1),
          .one_minus_beta2 = static_cast<float>(1 - options.beta2),
          .decay = static_cast<float>(1 - learning_rate * rates.weight_decay),
          .step_size = static_cast<float>(learning_rate * second_correction / first_correction),
          .epsilon = static_cast<float>(epsilon)};
}

MuonStep muon_step(const OptimizerOptions& options, const OptimizerStep& step, int64_t rows, int64_t cols) {
  const GroupRates rates = GroupRates::of(options, ParameterGroup::blocks);
  const double learning_rate = step.learning_rate * rates.lr_scale;
  return {.gradient_scale = static_cast<float>(step.gradient_scale),
          .rate = static_cast<float>(1 - options.muon_momentum),
          .decay = static_cast<float>(1 - learning_rate * rates.weight_decay),
          .step_size = static_cast<float>(learning_rate * 0.2 * std::sqrt(std::max(rows, cols)))};
}

double clip_factor(double norm, double limit) {
  return limit > 0 ? std::min(1.0, limit / (norm + 1e-6)) : 1;
}

}  // namespace weft
