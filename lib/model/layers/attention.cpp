#include "model/layers/attention.hpp"

#include <cmath>

namespace weft {

Attention::Attention(Builder& builder, const BlockSpec& block, const Place& place, const StackSpec* encoder)
    : spec_(block.attention),
      place_(place),
      is_cross_(encoder != nullptr),
      in_decoder_(!builder.is_encoder),
      in_last_block_(place.layer + 1 == std::ssize(builder.stack.blocks)) {
  const std::string name = place.block + (is_cross_ ? ".encoder_attn" : ".self_attn");
  const int64_t width = builder.stack.width;
  const int64_t queries = spec_.query_width();
  const int64_t keys = spec_.key_width();
  const Projection q{name + ".q_proj", queries, spec_.head_dim};
  const Projection k{name + ".k_proj", keys, spec_.head_dim};
  const Projection v{name + ".v_proj", keys, spec_.head_dim};
  input_ = {builder, is_cross_ ? std::vector{q} : std::vector{q, k, v}, width, Role::attention_input, block.biases};
  if (is_cross_) source_ = {builder, {k, v}, encoder->width, Role::attention_input, block.biases};
  if (!is_cross_ && spec_.norm != QueryKeyNorm::none) {
    const bool by_head = spec_.norm == QueryKeyNorm::each_head;
    query_norm_ = Norm(builder, name + ".q_norm", by_head ? spec_.head_dim : queries, by_head);
    key_norm_ = Norm(builder, name + ".k_norm", by_head ? spec_.head_dim : keys, by_head);
    if (!builder.redoes_cheap_ops()) normed_ = builder.take(queries + keys);
  }
  begin_output(builder);
  output_ = {
      builder, {{name + ".out_proj", width}}, queries, Role::attention_output, block.has_attention_output_bias()};

  if (!is_cross_ && builder.stack.embedding.positions == Positions::rotary && spec_.rotary_width() > 0)
    rotations_ = builder.take_positions(spec_.rotary_width(), spec_.rotary);
  projected_ = builder.take(is_cross_ ? queries : queries + 2 * keys);
  if (is_cross_) from_source_ = builder.take(2 * keys);
  attended_ = builder.take(queries);
  stats_ = builder.take_stats(spec_.heads);
  if (builder.use.context_parallel > 1) exchange_.emplace(builder, spec_);
  declare_work(builder);
}

// The columns of the wide scratch that hold the gradient of projected_, or what is being exchanged.
int64_t Attention::wide_before_norms() const {
  return exchange_ ? exchange_->width() : spec_.query_width() + 2 * spec_.key_width();
}

void Attention::declare_work(Builder& builder) const {
  const int64_t queries = spec_.query_width();
  const int64_t keys = spec_.key_width();
  const bool redoes_norms = query_norm_.present() && normed_.empty();
  Declarations& declared = builder.declared;
  raise_to(declared.inner, queries);
  raise_to(declared.wide, wide_before_norms() + (redoes_norms ? queries + keys : 0));
  const int64_t products = in_decoder_ && !is_cross_ ? queries : 2 * queries;  // a causal mask spares half
  declared.forward.by_length[spec_.window] += products;
  declared.backward.by_length[spec_.window] += 2 * products;
  Workload& workload = declared.workload;
  if (queries >= workload.width) {  // the widest layer gives the numbers of heads
    const HeadShare share(spec_, builder.use.context_parallel);
    workload.heads = share.heads;
    workload.kv_heads = share.kv_heads;
  }
  raise_to(workload.width, queries);
  raise_to(workload.head_dim, spec_.head_dim);
  workload.attention_dropout |= builder.use.mode == Mode::train && spec_.dropout > 0;
  ++workload.attention_layers;
  if (spec_.window > 0 && spec_.window < workload.length) ++workload.windowed_layers;
  workload.attention_soft_cap |= spec_.soft_cap > 0;
  workload.attention_scale = scale();
}

float Attention::scale() const {
  return spec_.score_divisor > 0 ? static_cast<float>(1 / std::sqrt(spec_.score_divisor)) : 0;
}

void Attention::forward_input(const Pass& pass, ConstTensor x, const Context& context) const {
  const bool decodes = pass.batch.mode == Mode::decode && in_decoder_;
  const CacheEdit& edit = is_cross_ ? pass.batch.cross.cache : pass.batch.self.cache;
  input_.forward(pass, pass.rows(projected_), x);
  normalise_and_rotate(pass, context);
  Tensor fresh = keys_and_values(pass, context);
  if (decodes && key_norm_.present()) {  // the cache takes keys and values side by side
    const int64_t keys = spec_.key_width();
    pass.ops.copy(fresh.col_range(0, keys), queries_and_keys(pass, context).col_range(spec_.query_width(), keys));
  }
  if (is_cross_ && decodes && edit.held > 0) {
    fresh = fresh.first_rows(0);  // the source does not change
  } else if (is_cross_) {
    source_.forward(pass.on(*context.source_batch), fresh, context.source);
  }
  KeyValueCache* cache = is_cross_ ? context.cross_cache : context.self_cache;
  const ConstTensor cached = decodes ? cache->update(pass.ops, place_.layer, edit, fresh) : ConstTensor{};
  const AttentionInputs all = inputs(pass, context, cached);
  if (pass.batch.is_part) return exchange_->attention(pass, pass.rows(attended_), stats_, all, context.scratch);
  pass.ops.attention(pass.rows(attended_), pass.rows(stats_), all);
}

void Attention::forward_output(const Pass& pass, Tensor y, const Epilogue& epilogue, const Context& /*context*/) const {
  output_.forward(pass, y, pass.rows(attended_), epilogue);
}

void Attention::backward_output(const Pass& pass, ConstTensor dy, const Context& context) const {
  output_in_backward().backward(pass, pass.rows(context.scratch.inner, attended_.cols), dy, pass.rows(attended_));
}

void Attention::backward_input(const Pass& pass, Tensor dx, ConstTensor x, const Epilogue& epilogue,
                               const Context& context) const {
  const int64_t queries = spec_.query_width();
  const int64_t keys = spec_.key_width();
  const Tensor wide = context.scratch.wide;
  const Tensor d_projected = pass.rows(wide, projected_.cols);
  const Tensor d_kv = is_cross_ ? wide.matrix(wide.rows * queries, context.source.rows, 2 * keys)
                                : d_projected.col_range(queries, 2 * keys);
  if (query_norm_.present() && normed_.empty()) normalise_and_rotate(pass, context);
  const AttentionGradients gradients{d_projected.col_range(0, queries), d_kv.col_range(0, keys),
                                     d_kv.col_range(keys, keys)};
  const Tensor dy = pass.rows(context.scratch.inner, queries);
  const Tensor y = pass.rows(attended_);
  if (pass.batch.is_part) {
    exchange_->attention_backward(pass, gradients, dy, y, stats_, inputs(pass, context), context.scratch);
  } else {
    pass.ops.attention_backward(gradients, dy, y, pass.rows(stats_), inputs(pass, context));
  }
  rotate(pass, d_projected, true);
  if (query_norm_.present()) {
    const Tensor d_q = d_projected.col_range(0, queries);
    const Tensor d_k = d_projected.col_range(queries, keys);
    query_norm_.backward(pass, d_q, d_q, pass.rows(projected_).col_range(0, queries));
    key_norm_.backward(pass, d_k, d_k, pass.rows(projected_).col_range(queries, keys));
  }
  if (is_cross_) {
    const auto of_layer = [&](int64_t layer) { return context.source_gradients.at(layer % 2); };
    source_.backward(pass.on(*context.source_batch), of_layer(place_.layer), d_kv, context.source,
                     {.residual = in_last_block_ ? Tensor{} : of_layer(place_.layer + 1)});
  }
  input_.backward(pass, dx, d_projected, x, epilogue);
}

void Attention::normalise_and_rotate(const Pass& pass, const Context& context) const {
  const Tensor result = queries_and_keys(pass, context);
  if (query_norm_.present()) {
    const int64_t queries = spec_.query_width();
    const int64_t keys = spec_.key_width();
    query_norm_.forward(pass, result.col_range(0, queries), pass.rows(projected_).col_range(0, queries));
    key_norm_.forward(pass, result.col_range(queries, keys), pass.rows(projected_).col_range(queries, keys));
  }
  rotate(pass, result, false);
}

void Attention::rotate(const Pass& pass, Tensor qkv, bool inverse) const {
  if (rotations_.empty()) return;
  pass.ops.rotate(qkv.col_range(0, spec_.query_width() + spec_.key_width()),
                  {rotations_, pass.batch.positions, inverse, spec_.head_dim});
}

// Its first columns are the queries, and in self-attention the next are the keys. What is redone lies in the scratch.
Tensor Attention::queries_and_keys(const Pass& pass, const Context& context) const {
  if (!query_norm_.present()) return pass.rows(projected_);
  if (!normed_.empty()) return pass.rows(normed_);
  const Tensor wide = context.scratch.wide;
  return wide.matrix(wide.rows * wide_before_norms(), pass.batch.tokens, spec_.query_width() + spec_.key_width());
}

Tensor Attention::keys_and_values(const Pass& pass, const Context& context) const {
  if (is_cross_) return from_source_.first_rows(context.source.rows);
  return pass.rows(projected_).col_range(spec_.query_width(), 2 * spec_.key_width());
}

AttentionInputs Attention::inputs(const Pass& pass, const Context& context, ConstTensor cached) const {
  const DeviceBatch::Attention& rows = is_cross_ ? pass.batch.cross : pass.batch.self;
  const int64_t keys = spec_.key_width();
  const ConstTensor qk = queries_and_keys(pass, context);
  const ConstTensor kv = cached.empty() ? ConstTensor(keys_and_values(pass, context)) : cached;
  return {.q = qk.col_range(0, spec_.query_width()),
          .k = cached.empty() && !is_cross_ ? qk.col_range(spec_.query_width(), keys) : kv.col_range(0, keys),
          .v = kv.col_range(keys, keys),
          .queries = rows.queries,
          .keys = rows.keys,
          .heads = spec_.heads,
          .kv_heads = spec_.kv_heads,
          .causal = in_decoder_ && !is_cross_,
          .dropout = pass.batch.dropout(spec_.dropout, place_.dropout_site),
          .window = spec_.window,
          .soft_cap = static_cast<float>(spec_.soft_cap),
          .scale = scale()};
}

}  // namespace weft
