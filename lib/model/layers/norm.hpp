#pragma once

#include "model/layers/builder.hpp"
#include "model/layers/pass.hpp"

namespace weft {

// LayerNorm or RMSNorm, as the stack has it. The default one is absent.
class Norm {
 public:
  Norm() = default;

  Norm(Builder& builder, const std::string& name) : Norm(builder, name, builder.stack.width, false) {}

  // With `by_head`, an RMS norm of each `width` columns, which all have the same gain.
  Norm(Builder& builder, const std::string& name, int64_t width, bool by_head)
      : epsilon_(static_cast<float>(builder.stack.norm.epsilon)),
        adds_one_(builder.stack.norm.adds_one),
        by_head_(by_head),
        stats_(by_head ? Tensor{} : builder.take_stats(2)) {
    ModelParameters& table = builder.declared.parameters;
    const auto add = [&](const char* suffix) {
      const Slot slot = table.add({{name + suffix, {width}, Role::norm}});
      table.mark_as_overwritten(slot);
      return slot;
    };
    gain_ = add(".weight");
    if (builder.stack.norm.kind == NormKind::layer && !by_head) bias_ = add(".bias");
  }

  bool present() const { return gain_.present(); }

  bool is_trained() const { return gain_.is_trained() || bias_.is_trained(); }

  // Makes forward() keep a copy of the weights, so that redo() also works where another unit is at hand.
  void keep_weights(Builder& builder) {
    const int64_t size = bias_.present() ? kept_bias_offset() + bias_.cols : gain_.cols;
    kept_ = builder.arena.take(Use::activations, builder.use.dtype, 1, size);
  }

  void forward(const Pass& pass, Tensor y, ConstTensor x) const {
    if (!kept_.empty()) keep(pass);
    redo(pass, y, x);
  }

  // Gives the result of the last forward() again.
  void redo(const Pass& pass, Tensor y, ConstTensor x) const {
    const auto weights = [&](Slot slot, int64_t kept_offset) {
      if (kept_.empty()) return pass.weights_of(slot);
      slot.offset = kept_offset;
      return slot.in(ConstTensor(kept_));
    };
    const NormWeights all{weights(gain_, 0), weights(bias_, kept_bias_offset()), epsilon_, adds_one_};
    if (by_head_) return pass.ops.head_norm(y, x, all);
    const auto op = bias_.present() ? &Ops::layer_norm : &Ops::rms_norm;
    (pass.ops.*op)(y, stats_.first_rows(x.rows), x, all);
  }

  // dx = residual + the gradient at x. `branch_bias` is as in NormGradients. A norm by head takes neither.
  void backward(const Pass& pass, Tensor dx, ConstTensor dy, ConstTensor x, ConstTensor residual = {},
                Slot branch_bias = {}) const {
    const NormGradients gradients{pass.gradient_of(gain_), pass.gradient_of(bias_), pass.gradient_of(branch_bias),
                                  pass.accumulation()};
    const NormWeights weights{pass.weights_of(gain_), {}, epsilon_, adds_one_};
    if (by_head_) return pass.ops.head_norm_backward(dx, gradients, dy, x, weights);
    const auto op = bias_.present() ? &Ops::layer_norm_backward : &Ops::rms_norm_backward;
    (pass.ops.*op)(dx, gradients, dy, x, stats_.first_rows(x.rows), weights, residual);
  }

 private:
  int64_t kept_bias_offset() const { return round_up(gain_.cols, kUnitAlignment); }

  // A bias in the gain's table lies there as it does in the copy.
  void keep(const Pass& pass) const {
    const bool is_apart = bias_.present() && bias_.frozen != gain_.frozen;
    Slot first = gain_;
    if (!is_apart) first.cols = kept_.cols;
    pass.ops.copy(kept_.col_range(0, first.cols), pass.weights_of(first));
    if (is_apart) pass.ops.copy(kept_.col_range(kept_bias_offset(), bias_.cols), pass.weights_of(bias_));
  }

  float epsilon_ = 0;
  bool adds_one_ = false;
  bool by_head_ = false;
  Tensor stats_;
  Tensor kept_;
  Slot gain_;
  Slot bias_;
};

}  // namespace weft
