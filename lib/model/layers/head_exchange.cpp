#include "model/layers/head_exchange.hpp"

namespace weft {

HeadExchange::HeadExchange(Builder& builder, const AttentionSpec& spec)
    : exchanges_(builder.declared.exchanges),
      parts_(builder.use.context_parallel),
      share_(spec, parts_),
      head_dim_(spec.head_dim),
      query_width_(share_.heads * head_dim_),
      key_width_(share_.kv_heads * head_dim_) {
  Declarations& declared = builder.declared;
  raise_to(declared.wide, width());
  raise_to(declared.by_heads, width());
  if (share_.copies > 1) raise_to(declared.head_sums, 2 * head_dim_);
  const int64_t once = (parts_ - 1) * (2 * query_width_ + 2 * key_width_);
  declared.forward.exchanged += once;
  declared.backward.exchanged += 2 * once;
}

// Each buffer has room for a part's tokens with the heads of all places.
HeadExchange::Route HeadExchange::route(Tensor for_rows, Tensor for_columns, const Sequences& sequences,
                                        int64_t width) const {
  const ContextGroup group{&exchange()};
  const int64_t tokens = sequences.host_offsets.empty() ? 0 : sequences.host_offsets.back();
  const int64_t own = group.own_part(tokens).size();
  Route made{.by_heads = for_rows.matrix(0, tokens, width)};
  for (int place = 0; place < parts_; ++place) {
    const Range part = group.part_of(tokens, place);
    made.rows.push_back(made.by_heads.row_range(part.begin, part.size()));
    made.columns.push_back(for_columns.matrix(place * own * width, own, width));
  }
  return made;
}

// Keys and values travel side by side, and lie behind the queries.
HeadExchange::Route HeadExchange::key_route(Tensor for_rows, Tensor for_columns, const Sequences& sequences) const {
  const auto behind_queries = [&](Tensor buffer) {
    return buffer.flat({buffer.rows * parts_ * query_width_, buffer.size()});
  };
  return route(behind_queries(for_rows), behind_queries(for_columns), sequences, 2 * key_width_);
}

int64_t HeadExchange::send_queries(Ops& ops, const Route& route, ConstTensor x) const {
  for (int64_t place = 0; place < parts_ && !x.empty(); ++place)
    ops.copy(route.columns[place], x.col_range(place * query_width_, query_width_));
  return exchange().start(route.rows, route.columns);
}

int64_t HeadExchange::send_keys(Ops& ops, const Route& route, const AttentionInputs& inputs) const {
  const int64_t run = share_.copies == 1 ? share_.kv_heads : 1;  // heads that are neighbours at both ends
  for (int64_t slot = 0; slot < parts_ * share_.kv_heads && !inputs.k.empty(); slot += run) {
    const Tensor to = route.columns[slot / share_.kv_heads];
    const int64_t column = slot % share_.kv_heads * head_dim_;
    const int64_t from = slot / share_.copies * head_dim_;
    ops.copy(to.col_range(column, run * head_dim_), inputs.k.col_range(from, run * head_dim_));
    ops.copy(to.col_range(key_width_ + column, run * head_dim_), inputs.v.col_range(from, run * head_dim_));
  }
  return exchange().start(route.rows, route.columns);
}

AttentionInputs HeadExchange::inputs_by_heads(const Pass& pass, AttentionInputs inputs, const Scratch& scratch) const {
  const Route queries = route(scratch.by_heads, scratch.wide, inputs.queries, query_width_);
  const Route keys = key_route(scratch.by_heads, scratch.wide, inputs.keys);
  send_queries(pass.device, queries, inputs.q);
  exchange().wait(send_keys(pass.device, keys, inputs));
  inputs.q = queries.by_heads;
  inputs.k = keys.by_heads.col_range(0, key_width_);
  inputs.v = keys.by_heads.col_range(key_width_, key_width_);
  inputs.heads = share_.heads;
  inputs.kv_heads = share_.kv_heads;
  inputs.dropout.row_keys = pass.batch.all_dropout_keys;
  inputs.dropout.first_head = static_cast<uint32_t>(exchange().place() * share_.heads);
  return inputs;
}

void HeadExchange::join_queries(Ops& ops, Tensor y, const Route& route) const {
  for (int64_t place = 0; place < parts_ && !y.empty(); ++place)
    ops.copy(y.col_range(place * query_width_, query_width_), route.columns[place]);
}

// The gradient of the keys or of the values, which begins at `first_column` of what has arrived. Those of a head's
// copies are summed in fp32.
void HeadExchange::join_keys(Ops& ops, Tensor y, const Route& route, int64_t first_column, Tensor sums) const {
  if (y.empty()) return;
  if (share_.copies == 1) {
    for (int64_t place = 0; place < parts_; ++place)
      ops.copy(y.col_range(place * key_width_, key_width_), route.columns[place].col_range(first_column, key_width_));
    return;
  }
  const Tensor sum = sums.matrix(0, y.rows, head_dim_);
  const Tensor term = sums.matrix(sums.size() / 2, y.rows, head_dim_);
  for (int64_t slot = 0; slot < parts_ * share_.kv_heads; ++slot) {
    const int64_t copy = slot % share_.copies;
    const Tensor arrived = route.columns[slot / share_.kv_heads];
    ops.copy(copy == 0 ? sum : term, arrived.col_range(first_column + slot % share_.kv_heads * head_dim_, head_dim_));
    if (copy > 0) ops.add(sum.flat({0, sum.size()}), term.flat({0, term.size()}));
    if (copy + 1 == share_.copies) ops.copy(y.col_range(slot / share_.copies * head_dim_, head_dim_), sum);
  }
}

// On the way back the two buffers change roles: results leave from the wide one, and arrive where the inputs were.
void HeadExchange::attention(const Pass& pass, Tensor y, Tensor stats, const AttentionInputs& inputs,
                             const Scratch& scratch) const {
  const AttentionInputs mine = inputs_by_heads(pass, inputs, scratch);
  const Route back = route(scratch.wide, scratch.by_heads, inputs.queries, query_width_);
  if (!mine.q.empty()) pass.device.attention(back.by_heads, stats.matrix(0, mine.q.rows, mine.heads), mine);
  exchange().wait(exchange().start(back.columns, back.rows));
  join_queries(pass.device, y, back);
}

void HeadExchange::attention_backward(const Pass& pass, const AttentionGradients& gradients, Tensor dy, Tensor y,
                                      Tensor stats, const AttentionInputs& inputs, const Scratch& scratch) const {
  const AttentionInputs mine = inputs_by_heads(pass, inputs, scratch);
  const auto in_its_place_by_heads = [&](Tensor x) {
    const Route there = route(x, scratch.wide, inputs.queries, query_width_);
    exchange().wait(send_queries(pass.device, there, x));
    return there.by_heads;
  };
  dy = in_its_place_by_heads(dy);
  y = in_its_place_by_heads(y);

  const Route queries = route(scratch.wide, scratch.by_heads, inputs.queries, query_width_);
  const Route keys = key_route(scratch.wide, scratch.by_heads, inputs.keys);
  if (!mine.q.empty()) {
    pass.device.attention_backward(
        {queries.by_heads, keys.by_heads.col_range(0, key_width_), keys.by_heads.col_range(key_width_, key_width_)}, dy,
        y, stats.matrix(0, mine.q.rows, mine.heads), mine);
  }
  exchange().start(queries.columns, queries.rows);
  exchange().wait(exchange().start(keys.columns, keys.rows));
  join_queries(pass.device, gradients.q, queries);
  join_keys(pass.device, gradients.k, keys, 0, scratch.head_sums);
  join_keys(pass.device, gradients.v, keys, key_width_, scratch.head_sums);
}

}  // namespace weft
