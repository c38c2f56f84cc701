#include "model/layers/experts.hpp"

#include <algorithm>
#include <limits>

namespace weft {

Experts::Experts(Builder& builder, const BlockSpec& block, const Place& place)
    : spec_(block.experts),
      width_(builder.stack.width),
      layer_(std::ranges::count_if(std::span(builder.stack.blocks).first(place.layer), &ExpertsSpec::present,
                                   &BlockSpec::experts)) {
  const int64_t active = spec_.active;
  const bool is_dealt = builder.use.expert_parts > 1;
  if (is_dealt) served_ = ExpertDispatch::capacity(spec_, builder.tokens, builder.use.expert_parts);
  const auto for_experts = [&](int64_t cols) {
    return is_dealt ? ceil_div(served_ * cols, builder.tokens) : active * cols;
  };
  if (std::max(builder.tokens * active, served_) > std::numeric_limits<int32_t>::max()) {
    throw InputError(
        "{} tokens with {} experts each pass the limit of 2^31 - 1 rows. Lower --batch-size or --max-tokens.",
        builder.tokens, active);
  }
  input_ = {builder, {{place.block + ".router", spec_.count}}, width_, Role::router};
  bank_ = {builder, block, place.block + ".experts"};
  raise_to(builder.declared.workload.ffn_width, spec_.count);

  logits_ = builder.take(spec_.count);
  routing_ = {.experts = builder.take(DType::i32, active),
              .weights = builder.take_stats(active),
              .places = builder.take(DType::i32, active),
              .stats = builder.take_stats(2),
              .sorted_tokens = builder.take(DType::i32, active),
              .sorted_weights = builder.take_stats(active)};
  projected_ = builder.take(for_experts(2 * bank_.width()));
  if (builder.use.mode != Mode::train) {
    rows_ = builder.take(active * width_);
    inner_ = builder.take(active * bank_.width());
    return;
  }
  d_weights_ = builder.take_stats(active);
  if (bank_.is_trained() || is_dealt) kept_input_ = builder.take(width_);
  raise_to(builder.declared.wide, (is_dealt ? 2 : 1) * active * width_);
  raise_to(builder.declared.inner, for_experts(bank_.width()));
}

Experts::Sorted Experts::sorted(const Pass& pass, const Context& context) const {
  const int64_t rows = pass.batch.tokens * spec_.active;
  return {(rows_.empty() ? context.scratch.wide : rows_).matrix(0, rows, width_),
          projected_.matrix(0, rows, 2 * bank_.width()),
          (inner_.empty() ? context.scratch.inner : inner_).matrix(0, rows, bank_.width()), d_weights_.flat({0, rows})};
}

Routing Experts::routing(const Pass& pass) const {
  const Range rows{0, pass.batch.tokens * spec_.active};
  return {pass.rows(routing_.experts), pass.rows(routing_.weights),       pass.rows(routing_.places),
          pass.rows(routing_.stats),   routing_.sorted_tokens.flat(rows), routing_.sorted_weights.flat(rows),
          spec_.renormalises};
}

void Experts::sort_rows(const Pass& pass, Tensor rows, ConstTensor by_token) const {
  pass.ops.embed(rows, {by_token, routing(pass).sorted_tokens}, {}, {});
}

ExpertDispatch::Layer Experts::for_dispatch(const Pass& pass, const Context& context) const {
  return {layer_, bank_, sorted(pass, context).rows, projected_.matrix(0, served_, 2 * bank_.width()),
          context.scratch.inner.matrix(0, served_, bank_.width())};
}

// Recomputing gives the same bits and so the same routing, which the host knows already.
void Experts::forward_input(const Pass& pass, ConstTensor x, const Context& context) const {
  input_.forward(pass, pass.rows(logits_), x);
  pass.ops.route(routing(pass), context.expert_usage->on_device(), pass.rows(logits_));
  sort_rows(pass, sorted(pass, context).rows, x);
  if (context.recomputes) return;
  context.expert_usage->read(layer_, pass.batch.tokens > 0);
  if (served_ > 0) context.expert_dispatch->plan(layer_, context.expert_usage->offsets(layer_));
}

void Experts::forward_output(const Pass& pass, Tensor y, const Epilogue& epilogue, const Context& context) const {
  const auto [rows, projected, inner, d_weights] = sorted(pass, context);
  if (served_ > 0) {
    context.expert_dispatch->forward(pass, for_dispatch(pass, context));
  } else {
    const ExpertBank::Work work = bank_.work(pass, context.expert_usage->offsets(layer_));
    bank_.forward_input(work, projected, rows);
    bank_.forward_output(work, rows, inner, projected);
  }
  const Routing routes = routing(pass);
  pass.ops.combine(y, {rows, routes.places, routes.weights}, epilogue.dropout, epilogue.residual);
}

// Recomputing ends with forward_input(), so the experts' first matmul is redone here, where their weights are at hand.
void Experts::backward_output(const Pass& pass, ConstTensor dy, const Context& context) const {
  if (served_ > 0) return dispatch_backward(pass, dy, context);
  const auto [rows, projected, inner, d_weights] = sorted(pass, context);
  const ExpertBank::Work work = bank_.work(pass, context.expert_usage->offsets(layer_));
  if (context.recomputes) bank_.forward_input(work, projected, rows);
  sort_rows(pass, rows, dy);
  bank_.backward_output(work, projected, d_weights, inner, rows, routing(pass).sorted_weights);
  if (bank_.is_trained()) sort_rows(pass, rows, pass.rows(kept_input_));
  bank_.backward_input(work, rows, projected, rows);
}

// The sorted x and dy are both needed until the last round, so dy lies after x in the scratch.
void Experts::dispatch_backward(const Pass& pass, ConstTensor dy, const Context& context) const {
  const Sorted own = sorted(pass, context);
  const Tensor sorted_dy = own.rows.row_range(own.rows.rows, own.rows.rows);
  if (!context.recomputes) sort_rows(pass, own.rows, pass.rows(kept_input_));
  sort_rows(pass, sorted_dy, dy);
  context.expert_dispatch->backward(pass, for_dispatch(pass, context),
                                    {sorted_dy, routing(pass).sorted_weights, own.d_weights, !context.recomputes});
}

void Experts::backward_input(const Pass& pass, Tensor dx, ConstTensor x, const Epilogue& epilogue,
                             const Context& context) const {
  const Sorted gradients = sorted(pass, context);
  const Routing routes = routing(pass);
  pass.ops.route_backward(pass.rows(logits_), routes, gradients.d_weights,
                          context.expert_usage->d_probabilities(layer_));
  input_.backward(pass, dx, pass.rows(logits_), x, epilogue);
  if (!dx.empty()) pass.ops.combine(dx, {gradients.rows, routes.places}, {}, dx);
}

}  // namespace weft
