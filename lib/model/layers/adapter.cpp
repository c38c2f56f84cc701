#include "model/layers/adapter.hpp"

#include "core/hash.hpp"

namespace weft {
namespace {

// Apart from the sites that the stacks number.
uint32_t dropout_site_of(const std::string& name) {
  return static_cast<uint32_t>(hash_bytes(name)) | 1U << 31;
}

}  // namespace

Adapter::Adapter(Builder& builder, const std::vector<Projection>& projections, int64_t inputs, Role role) {
  Declarations& declared = builder.declared;
  const Tuning& tuning = declared.parameters.tuning();
  const int64_t rank = tuning.rank;
  std::vector<Parameter> as;
  std::vector<std::vector<Parameter>> bs;  // by module
  int64_t outputs = 0;
  covers_outputs_ = true;
  bool follows_adapted = false;
  for (const auto& [name, rows, head_dim] : projections) {
    const int64_t first_output = std::exchange(outputs, outputs + rows);
    const bool may_share = std::exchange(follows_adapted, tuning.adapts(name));
    covers_outputs_ &= follows_adapted;
    if (!follows_adapted) continue;
    if (!may_share || as.back().name != tuning.a_of(name)) {
      modules_.push_back({{}, first_output, rank * std::ssize(as), dropout_site_of(name)});
      as.push_back({lora_a(name), {rank, inputs}, Role::adapter_a, inputs});
      bs.emplace_back();
    }
    bs.back().push_back({lora_b(name), {rows, rank}, Role::adapter_b, rank});
    bs.back().back().head_dim = head_dim;
  }
  if (!present()) return;
  builder.declare_matmul(a_ = declared.parameters.add(as));
  for (size_t i = 0; i < bs.size(); ++i) builder.declare_matmul(modules_[i].b = declared.parameters.add(bs[i]));

  const bool trains = builder.use.mode == Mode::train;
  scale_ = static_cast<float>(tuning.scale());
  dropout_ = trains ? tuning.dropout : 0;
  // Recomputation leaves out the matmul that ends a branch.
  projects_again_ =
      builder.use.recompute == Recompute::blocks && (role == Role::attention_output || role == Role::mlp_output);
  projected_ = builder.take(a_.rows);
  row_numbers_ = declared.positions.take_row_numbers(builder.arena, builder.tokens);
  scratch_ = &declared.adapters;
  if (trains) raise_to(declared.adapters.ranks, a_.rows);
  if (dropout_ > 0) raise_to(declared.adapters.width, inputs);
  if (builder.use.dtype != DType::f32) raise_to(declared.adapters.width, std::max(inputs, outputs));
  raise_to(declared.workload.ffn_width, a_.rows);
}

// Calls visit(first row of A, rows, mask) for the parts of A that take one mask.
template <class Visit>
void Adapter::for_each_mask(const Pass& pass, const Visit& visit) const {
  if (!pass.batch.dropout(dropout_, 0).active()) return visit(0, a_.rows, Dropout{});
  for (const Module& module : modules_)
    visit(module.first_rank, module.b.cols, pass.batch.dropout(dropout_, module.dropout_site));
}

ConstTensor Adapter::masked(const Pass& pass, ConstTensor x, const Dropout& mask) const {
  if (!mask.active()) return x;
  const Tensor result = scratch_->wide.matrix(0, x.rows, x.cols);
  pass.ops.dropout(result, x, mask);
  return result;
}

Tensor Adapter::place_of_term(Tensor result) const {
  return result.dtype == DType::f32 ? result : scratch_->wide.matrix(0, result.rows, result.cols);
}

// A lookup of each row in its own place.
void Adapter::scale(const Pass& pass, Tensor low_rank) const {
  if (scale_ != 1) pass.ops.embed(low_rank, {low_rank, row_numbers_.col_range(0, low_rank.rows), scale_}, {}, {});
}

void Adapter::add(const Pass& pass, Tensor y, ConstTensor residual) const {
  const ConstTensor rows = row_numbers_.col_range(0, y.rows);
  pass.ops.embed(y, {y, rows}, {residual, rows}, {});
}

void Adapter::project(const Pass& pass, ConstTensor x) const {
  const Tensor projected = projected_.first_rows(x.rows);
  for_each_mask(pass, [&](int64_t first, int64_t count, const Dropout& mask) {
    const ConstTensor a = pass.weights_of(a_).row_range(first, count);
    pass.ops.linear(projected.col_range(first, count), masked(pass, x, mask), {a}, {});
  });
  scale(pass, projected);
}

// Only a Linear of one projection has an epilogue, and only one of several has columns without an adapter.
ConstTensor Adapter::forward(const Pass& pass, Tensor y, ConstTensor x, const Epilogue& epilogue) const {
  project(pass, x);
  const Tensor term = place_of_term(y);
  if (!covers_outputs_) pass.ops.zero(term.flat({0, term.size()}));
  for (const auto& [b, first_output, first_rank, site] : modules_) {
    pass.ops.linear(term.col_range(first_output, b.rows), projected_.first_rows(x.rows).col_range(first_rank, b.cols),
                    {pass.weights_of(b)}, epilogue);
  }
  return term;
}

ConstTensor Adapter::backward(const Pass& pass, Tensor dx, ConstTensor dy, ConstTensor x,
                              const Epilogue& epilogue) const {
  Ops& ops = pass.ops;
  if (projects_again_) project(pass, x);
  const Tensor d_projected = scratch_->low_rank.matrix(0, x.rows, a_.rows);
  for (const auto& [b, first_output, first_rank, site] : modules_) {
    const ConstTensor d_outputs = dy.col_range(first_output, b.rows);
    ops.linear_weight_gradient({pass.gradient_of(b), {}, pass.accumulation()}, d_outputs,
                               projected_.first_rows(x.rows).col_range(first_rank, b.cols));
    ops.linear_input_gradient(d_projected.col_range(first_rank, b.cols), d_outputs, pass.weights_of(b), {});
  }
  scale(pass, d_projected);
  for_each_mask(pass, [&](int64_t first, int64_t count, const Dropout& mask) {
    ops.linear_weight_gradient({pass.gradient_of(a_).row_range(first, count), {}, pass.accumulation()},
                               d_projected.col_range(first, count), masked(pass, x, mask));
  });
  if (dx.empty()) return {};

  // An epilogue has room for one mask. One that has its own has no residual, so its mask can follow.
  const Tensor term = place_of_term(dx);
  Epilogue rest = epilogue;
  bool is_masked = false;
  for_each_mask(pass, [&](int64_t first, int64_t count, const Dropout& mask) {
    is_masked = mask.active();
    if (is_masked) rest.dropout = mask;
    ops.linear_input_gradient(term, d_projected.col_range(first, count), pass.weights_of(a_).row_range(first, count),
                              rest);
    rest.residual = term;
  });
  if (is_masked && epilogue.dropout.active()) ops.dropout(term, term, epilogue.dropout);
  return term;
}

}  // namespace weft
