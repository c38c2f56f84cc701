#pragma once

#include "model/parameters.hpp"
#include "model/pass.hpp"

namespace weft {

// LayerNorm or RMSNorm, as the model has it. The default one is absent. `stats` has at least a row for each of x.
class Norm {
 public:
  Norm() = default;

  // Declares its parameters in the layout's newest unit.
  Norm(const ModelConfig& config, ParameterLayout& layout, const std::string& name, int64_t width)
      : epsilon_(static_cast<float>(config.norm_epsilon)),
        gain_(layout.add(name + ".weight", {width}, Initializer::constant(1))) {
    if (config.norm == NormKind::layer) bias_ = layout.add(name + ".bias", {width}, Initializer::constant(0));
  }

  bool present() const { return gain_.present(); }

  void forward(const Pass& pass, Tensor y, Tensor stats, ConstTensor x) const {
    const auto op = bias_.present() ? &Ops::layer_norm : &Ops::rms_norm;
    (pass.ops.*op)(y, stats.first_rows(x.rows), x, {gain_.in(pass.weights), bias_.in(pass.weights), epsilon_});
  }

  // dx = residual + the gradient at x.
  void backward(const Pass& pass, Tensor dx, ConstTensor dy, ConstTensor x, ConstTensor stats,
                ConstTensor residual = {}) const {
    const auto op = bias_.present() ? &Ops::layer_norm_backward : &Ops::rms_norm_backward;
    (pass.ops.*op)(dx, {gain_.in(pass.gradients.values), bias_.in(pass.gradients.values)}, dy, x,
                   stats.first_rows(x.rows), gain_.in(pass.weights), residual);
  }

 private:
  float epsilon_ = 0;
  Slot gain_;
  Slot bias_;
};

}  // namespace weft
