#pragma once

#include "model/layers/branch.hpp"

namespace weft {

// y = output(dropout(activation(input(x)))). A plain activation is fused onto the matmuls, and a gated one is an op.
//
// ReLU keeps only its result, which also tells its slope. The others keep their input, from which their result can be
// redone, except GELU in 16 bits: that is computed before its input is rounded.
class Mlp final : public Branch {
 public:
  Mlp(Builder& builder, const BlockSpec& block, const Place& place) : spec_(block.mlp), site_(place.dropout_site) {
    const int64_t width = builder.stack.width;
    std::vector<Projection> projections{{place.block + ".fc1", spec_.width}};
    if (spec_.gated) projections.insert(projections.begin(), {place.block + ".gate_proj", spec_.width});
    input_ = {builder, projections, width, Role::mlp_input, block.has_mlp_biases()};
    begin_output(builder);
    output_ = {builder, {{place.block + ".fc2", width}}, spec_.width, Role::mlp_output, block.has_mlp_biases()};
    const int64_t projected_width = std::ssize(projections) * spec_.width;
    const bool is_relu = !spec_.gated && spec_.activation == Activation::relu;
    const bool may_be_redone = builder.redoes_cheap_ops() && (spec_.gated || builder.use.dtype == DType::f32);
    const bool is_unread = builder.use.mode == Mode::train && !output_.needs_input();
    const bool is_kept = is_relu || !(may_be_redone || is_unread);
    if (!is_relu) projected_ = builder.take(projected_width);
    if (is_kept) activated_ = builder.take(spec_.width);
    if (is_relu || !is_kept) raise_to(builder.declared.inner, spec_.width);
    raise_to(builder.declared.workload.ffn_width, projected_width);
  }

  void forward_input(const Pass& pass, ConstTensor x, const Context& context) const override {
    if (!spec_.gated)
      return input_.forward(pass, activated(pass, context), x,
                            {spec_.activation, pass.rows(projected_), dropout(pass)});
    input_.forward(pass, pass.rows(projected_), x);
    activate(pass, activated(pass, context));
  }

  void forward_output(const Pass& pass, Tensor y, const Epilogue& epilogue, const Context& context) const override {
    output_.forward(pass, y, activated(pass, context), epilogue);
  }

  void backward_output(const Pass& pass, ConstTensor dy, const Context& context) const override {
    const Linear output = output_in_backward();
    const Tensor x = activated(pass, context);
    if (activated_.empty() && output.needs_input()) activate(pass, x);
    if (!spec_.gated) {
      const Tensor tells_slope = projected_.empty() ? x : pass.rows(projected_);
      return output.backward(pass, d_projected(pass, context), dy, x, {spec_.activation, tells_slope, dropout(pass)});
    }
    output.backward(pass, x, dy, x, {.dropout = dropout(pass)});
    pass.ops.glu_backward(d_projected(pass, context), x, pass.rows(projected_), spec_.gate);
  }

  void backward_input(const Pass& pass, Tensor dx, ConstTensor x, const Epilogue& epilogue,
                      const Context& context) const override {
    input_.backward(pass, dx, d_projected(pass, context), x, epilogue);
  }

 private:
  Dropout dropout(const Pass& pass) const { return pass.batch.dropout(spec_.dropout, site_); }
  Tensor inner(const Pass& pass, const Context& context) const { return pass.rows(context.scratch.inner, spec_.width); }

  Tensor activated(const Pass& pass, const Context& context) const {
    return activated_.empty() ? inner(pass, context) : pass.rows(activated_);
  }

  // It replaces a value that is needed no longer, where there is one.
  Tensor d_projected(const Pass& pass, const Context& context) const {
    if (spec_.gated) return pass.rows(projected_);
    return projected_.empty() ? inner(pass, context) : activated(pass, context);
  }

  void activate(const Pass& pass, Tensor y) const {
    if (!spec_.gated) return pass.ops.activate(y, pass.rows(projected_), spec_.activation, dropout(pass));
    pass.ops.glu(y, pass.rows(projected_), spec_.gate);
    if (dropout(pass).active()) pass.ops.dropout(y, y, dropout(pass));
  }

  MlpSpec spec_;
  uint32_t site_;
  Tensor projected_;  // the gate comes first. Each is absent if it is not kept.
  Tensor activated_;
};

}  // namespace weft
