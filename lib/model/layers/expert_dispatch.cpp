#include "model/layers/expert_dispatch.hpp"

#include <algorithm>
#include <numeric>
#include <ranges>

namespace weft {
namespace {

std::vector<Tensor> cut_rows(Tensor rows, std::span<const Range> ranges) {
  std::vector<Tensor> pieces;
  for (const Range range : ranges) pieces.push_back(rows.row_range(range.begin, range.size()));
  return pieces;
}

Tensor as_column(Tensor flat) {
  return flat.matrix(0, flat.size(), 1);
}

Tensor as_row(Tensor column) {
  return column.flat({0, column.size()});
}

}  // namespace

// A quarter more than an even load, unless even the worst routing brings less.
int64_t ExpertDispatch::capacity(const ExpertsSpec& experts, int64_t tokens, int members) {
  const int64_t even = tokens * experts.active;
  return std::min(even + ceil_div(even, 4), members * tokens * std::min(experts.active, experts.count / members));
}

ExpertDispatch::ExpertDispatch(const Builder& builder, Device& device)
    : device_(device), exchanges_(builder.declared.exchanges) {
  for (const BlockSpec& block : builder.stack.blocks) {
    if (block.experts.present())
      capacities_.push_back(capacity(block.experts, builder.tokens, builder.use.expert_parts));
  }
  rounds_.resize(capacities_.size());
  const int64_t most = std::ranges::max(capacities_);
  Arena& arena = builder.arena;
  for (Tensor& buffer : rows_) buffer = arena.take(Use::activations, builder.use.dtype, most, builder.stack.width);
  for (Tensor& buffer : weights_) buffer = arena.take(Use::activations, DType::f32, most, 1);
  order_ = arena.take(Use::activations, DType::i32, 1, 2 * most);
  order_on_host_ = arena.take(Use::activations, DType::i32, 1, 2 * most, Memory::pinned);
}

void ExpertDispatch::plan(int64_t layer, GroupOffsets offsets) {
  const size_t experts = offsets.size() - 1;
  std::vector<int64_t> counts(exchange().size() * experts);
  for (size_t expert = 0; expert < experts; ++expert)
    counts[exchange().place() * experts + expert] = offsets[expert + 1] - offsets[expert];
  exchange().sum(counts);
  rounds_[layer] = plan_expert_rounds(counts, exchange().size(), exchange().place(), capacities_[layer]);
}

int64_t ExpertDispatch::send(const ExpertRound& round, Tensor arrived, Tensor rows) {
  return exchange().start(cut_rows(arrived, round.arrived), cut_rows(rows, round.sent));
}

int64_t ExpertDispatch::send_back(const ExpertRound& round, Tensor rows, Tensor arrived) {
  return exchange().start(cut_rows(rows, round.sent), cut_rows(arrived, round.arrived));
}

// Called while the round's rows travel, which hides both the wait and the host's work.
void ExpertDispatch::load_order(const ExpertRound& round) {
  device_.synchronize();  // the last upload may still read the host's copy
  int32_t* const sources = order_on_host_.as<int32_t>();
  int32_t* const places = sources + round.rows();
  for (const auto& [arrived, queued] : round.runs) {
    std::iota(sources + queued.begin, sources + queued.end, static_cast<int32_t>(arrived));
    std::iota(places + arrived, places + arrived + queued.size(), static_cast<int32_t>(queued.begin));
  }
  if (round.rows() > 0) device_.upload(order_.flat({0, 2 * round.rows()}), sources);
}

Tensor ExpertDispatch::into_queue(const ExpertRound& round, Tensor queued, ConstTensor arrived) {
  return reorder(queued, arrived, {0, round.rows()});
}

Tensor ExpertDispatch::out_of_queue(const ExpertRound& round, Tensor arrived, ConstTensor queued) {
  return reorder(arrived, queued, {round.rows(), 2 * round.rows()});
}

// Returns the rows of `to` that it has written.
Tensor ExpertDispatch::reorder(Tensor to, ConstTensor from, Range order) {
  const Tensor result = to.first_rows(order.size());
  if (!order.empty()) device_.embed(result, {from, order_.flat(order)}, {}, {});
  return result;
}

ExpertBank::Work ExpertDispatch::work(const Pass& pass, const Layer& layer, const ExpertRound& round,
                                      bool is_first) const {
  const UnitGradient gradients{pass.gradients.values, pass.gradients.fresh && is_first};
  return {device_, round.offsets, layer.bank.work(pass, {}).weights, gradients};
}

// The first round comes last, so that its `projected` stays.
void ExpertDispatch::forward(const Pass& pass, const Layer& layer) {
  for (const ExpertRound& round : std::views::reverse(rounds_[layer.number])) {
    const int64_t sending = send(round, rows_[0], layer.rows);
    load_order(round);
    exchange().wait(sending);
    const Tensor x = into_queue(round, rows_[1], rows_[0]);
    const Tensor projected = layer.projected.first_rows(round.rows());
    const ExpertBank::Work experts = work(pass, layer, round, true);
    layer.bank.forward_input(experts, projected, x);
    layer.bank.forward_output(experts, x, layer.inner.first_rows(round.rows()), projected);
    exchange().wait(send_back(round, layer.rows, out_of_queue(round, rows_[0], x)));
  }
}

void ExpertDispatch::backward(const Pass& pass, const Layer& layer, const Gradients& gradients) {
  for (size_t index = 0; index < rounds_[layer.number].size(); ++index) backward_round(pass, layer, gradients, index);
}

// x travels again, which spares every layer a copy of it. Of x and dy, the one that is needed second travels behind
// the matmuls of the first, and is then queued where that arrived.
void ExpertDispatch::backward_round(const Pass& pass, const Layer& layer, const Gradients& gradients, size_t index) {
  const ExpertRound& round = rounds_[layer.number][index];
  const ExpertBank::Work experts = work(pass, layer, round, index == 0);
  const Tensor projected = layer.projected.first_rows(round.rows());
  const Tensor inner = layer.inner.first_rows(round.rows());
  const bool redoes = index > 0 || !gradients.has_projected;
  const bool needs_both = redoes || layer.bank.is_trained();

  send(round, weights_[0], as_column(gradients.row_weights));
  const int64_t first = send(round, rows_[0], redoes ? layer.rows : gradients.dy);
  const int64_t second = needs_both ? send(round, rows_[1], redoes ? gradients.dy : layer.rows) : first;
  load_order(round);
  const auto take_second = [&] {
    exchange().wait(second);
    return needs_both ? into_queue(round, rows_[0], rows_[1]) : rows_[0].first_rows(round.rows());
  };
  exchange().wait(first);
  const Tensor row_weights = into_queue(round, weights_[1], weights_[0]);
  const Tensor d_row_weights = weights_[0].first_rows(round.rows());
  const Tensor taken_first = into_queue(round, rows_[2], rows_[0]);
  if (redoes) layer.bank.forward_input(experts, projected, taken_first);
  layer.bank.backward_output(experts, projected, as_row(d_row_weights), inner, redoes ? take_second() : taken_first,
                             as_row(row_weights));
  send_back(round, as_column(gradients.d_row_weights), out_of_queue(round, weights_[1], d_row_weights));
  const Tensor x = redoes ? taken_first : take_second();
  layer.bank.backward_input(experts, x, projected, x);
  exchange().wait(send_back(round, layer.rows, out_of_queue(round, rows_[1], x)));
}

}  // namespace weft
