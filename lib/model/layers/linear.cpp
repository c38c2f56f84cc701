#include "model/layers/linear.hpp"

namespace weft {

Linear::Linear(Builder& builder, const std::vector<Projection>& projections, int64_t inputs, Role role, bool bias) {
  std::vector<Parameter> matrices;
  std::vector<Parameter> biases;
  for (const auto& [name, outputs, head_dim] : projections) {
    matrices.push_back({name + ".weight", {outputs, inputs}, role, inputs});
    biases.push_back({name + ".bias", {outputs}, role, inputs});
    matrices.back().head_dim = biases.back().head_dim = head_dim;
  }
  stack_rows(matrices);
  stack_rows(biases);
  ModelParameters& table = builder.declared.parameters;
  const auto kind_of = [&](int64_t i) {
    return std::pair(table.is_frozen(matrices[i]), bias && table.is_frozen(biases[i]));
  };
  for (int64_t begin = 0, end = 0; begin < std::ssize(matrices); begin = end) {
    while (end < std::ssize(matrices) && kind_of(end) == kind_of(begin)) ++end;
    add_run(builder, table.add({matrices.begin() + begin, matrices.begin() + end}), matrices[begin].first_row);
    if (bias) table.mark_as_overwritten(runs_.back().bias = table.add({biases.begin() + begin, biases.begin() + end}));
  }
  if (table.tuning().has_adapter()) adapter_ = Adapter(builder, projections, inputs, role);
}

Linear::Linear(Builder& builder, Slot matrix) {
  add_run(builder, matrix, 0);
}

void Linear::add_run(Builder& builder, Slot matrix, int64_t first_output) {
  builder.declare_matmul(matrix);
  runs_.push_back({matrix, {}, first_output});
}

bool Linear::needs_input() const {
  return adapter_.present() || std::ranges::any_of(runs_, [](const Run& run) { return !run.matrix.frozen; });
}

Linear Linear::with_bias(Slot bias) const {
  Linear copy = *this;
  copy.runs_.front().bias = bias;
  return copy;
}

void Linear::multiply(const Pass& pass, Tensor y, ConstTensor x, Epilogue epilogue) const {
  const ConstTensor residual = epilogue.residual;
  for (const Run& run : runs_) {
    epilogue.residual = run.columns_of(residual);
    pass.ops.linear(run.columns_of(y), x, {pass.weights_of(run.matrix), pass.weights_of(run.bias)}, epilogue);
  }
}

// Dropout is linear, so each term can take it by itself, and the adapter's can be the residual of the other. An
// activation needs their sum. In 16 bits the caller's residual comes last: its values are rounded already, so a small
// term that was added to them alone would be rounded away every time.
void Linear::forward(const Pass& pass, Tensor y, ConstTensor x, const Epilogue& epilogue) const {
  if (!adapter_.present()) return multiply(pass, y, x, epilogue);
  if (epilogue.activation == Activation::none) {
    const bool residual_waits = y.dtype != DType::f32 && !epilogue.residual.empty();
    const ConstTensor term =
        adapter_.forward(pass, y, x, residual_waits ? Epilogue{.dropout = epilogue.dropout} : epilogue);
    multiply(pass, y, x, {.dropout = epilogue.dropout, .residual = term});
    if (residual_waits) adapter_.add(pass, y, epilogue.residual);
    return;
  }
  const Tensor sum = epilogue.pre_activation.empty() ? y : epilogue.pre_activation;
  multiply(pass, sum, x, {.residual = adapter_.forward(pass, sum, x, {})});
  pass.ops.activate(y, sum, epilogue.activation, epilogue.dropout);
}

// All that reads x comes before all that writes dx.
void Linear::backward(const Pass& pass, Tensor dx, ConstTensor dy, ConstTensor x, const Epilogue& epilogue) const {
  for (const Run& run : runs_) {
    const Tensor bias = pass.gradient_of(run.bias);
    if (!run.matrix.frozen) {
      pass.ops.linear_weight_gradient({pass.gradient_of(run.matrix), bias, pass.accumulation()}, run.columns_of(dy), x);
    } else if (!bias.empty()) {
      pass.ops.dropout_backward({}, {bias, pass.accumulation()}, run.columns_of(dy), {});
    }
  }
  Epilogue rest = epilogue;
  if (adapter_.present()) rest.residual = adapter_.backward(pass, dx, dy, x, epilogue);
  if (dx.empty()) return;
  for (const Run& run : runs_) {
    pass.ops.linear_input_gradient(dx, run.columns_of(dy), pass.weights_of(run.matrix), rest);
    rest.residual = dx;
  }
}

}  // namespace weft
