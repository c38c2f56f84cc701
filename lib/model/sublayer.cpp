#include "model/sublayer.hpp"

namespace weft {

void Sublayer::forward_up(const Pass& pass, ConstTensor x, const Saved& saved, const Context& context) const {
  Ops& ops = pass.ops;
  if (side_.sizes().pre_norm) {
    norm_.forward(pass, pass.rows(saved.norm_side), saved.norm_stats, x);
    x = pass.rows(saved.norm_side);
  }
  const Tensor inner = pass.rows(saved.inner);
  if (kind() == Kind::feed_forward && !side_.model.gated) {
    return ops.linear(inner, x, up_.weights(pass.weights), activation_epilogue(pass, saved));
  }
  ops.linear(pass.rows(saved.up), x, up_.weights(pass.weights), {});
  if (kind() != Kind::feed_forward) return attend(pass, saved, context);
  ops.swiglu(inner, pass.rows(saved.up));
  const Dropout mask = dropout(pass, side_.model.dropout.activation);
  if (mask.active()) ops.dropout(inner, inner, mask);
}

void Sublayer::forward_down(const Pass& pass, Tensor y, ConstTensor x, const Saved& saved) const {
  const bool pre_norm = side_.sizes().pre_norm;
  const Tensor sum = pre_norm ? y : pass.rows(saved.norm_side);
  pass.ops.linear(sum, pass.rows(saved.inner), down_.weights(pass.weights),
                  {.dropout = dropout(pass, side_.model.dropout.residual, true), .residual = x});
  if (!pre_norm) norm_.forward(pass, y, saved.norm_stats, sum);
}

// Leaves the gradient at the first product's result in the scratch, or for attention that at its own.
void Sublayer::backward_down(const Pass& pass, Tensor gradient, const Saved& saved, const Scratch& scratch) const {
  Ops& ops = pass.ops;
  if (!side_.sizes().pre_norm) norm_.backward(pass, gradient, gradient, pass.rows(saved.norm_side), saved.norm_stats);
  const Dropout mask = dropout(pass, side_.model.dropout.residual, true);
  const Tensor d_down = mask.active() ? scratch.narrow.matrix(0, gradient.rows, gradient.cols) : gradient;
  if (mask.active()) ops.dropout(d_down, gradient, mask);
  ops.linear_weight_gradient(down_.gradients(pass.gradients), d_down, pass.rows(saved.inner));

  const ConstTensor matrix = down_.matrix.in(pass.weights);
  if (kind() != Kind::feed_forward) {
    ops.linear_input_gradient(inner_gradient(pass, scratch), d_down, matrix, {});
  } else if (side_.model.gated) {
    ops.linear_input_gradient(inner_gradient(pass, scratch), d_down, matrix,
                              {.dropout = dropout(pass, side_.model.dropout.activation)});
    ops.swiglu_backward(up_gradient(pass, scratch), inner_gradient(pass, scratch), pass.rows(saved.up));
  } else {
    ops.linear_input_gradient(up_gradient(pass, scratch), d_down, matrix, activation_epilogue(pass, saved));
  }
}

void Sublayer::backward_up(const Pass& pass, Tensor gradient, ConstTensor x, const Saved& saved, const Scratch& scratch,
                           const Context& context) const {
  Ops& ops = pass.ops;
  if (kind() != Kind::feed_forward) attend_backward(pass, saved, scratch, context);
  const Tensor d_up = up_gradient(pass, scratch);
  const ConstTensor matrix = up_.matrix.in(pass.weights);
  if (side_.sizes().pre_norm) {
    const Tensor d_normed = scratch.narrow.matrix(0, gradient.rows, gradient.cols);
    ops.linear_weight_gradient(up_.gradients(pass.gradients), d_up, pass.rows(saved.norm_side));
    ops.linear_input_gradient(d_normed, d_up, matrix, {});
    norm_.backward(pass, gradient, d_normed, x, saved.norm_stats, gradient);
  } else {
    ops.linear_weight_gradient(up_.gradients(pass.gradients), d_up, x);
    ops.linear_input_gradient(gradient, d_up, matrix, {.residual = gradient});
  }
}

void Sublayer::attend(const Pass& pass, const Saved& saved, const Context& context) const {
  const DeviceBatch& batch = pass.batch;
  const bool decodes = batch.mode == Mode::decode && !side_.is_encoder;
  const CacheEdit& edit = is_cross() ? batch.cross.cache : batch.self.cache;
  Tensor fresh = keys_and_values(pass, saved, context);
  if (!is_cross()) {
    rotate(pass, pass.rows(saved.up), context, false);
  } else if (decodes && edit.held > 0) {
    fresh = {};  // the source does not change
  } else {
    pass.ops.linear(fresh, context.source, memory_.weights(pass.weights), {});
  }
  const ConstTensor all = decodes ? context.cache->update(pass.ops, place_.layer, edit, fresh) : ConstTensor(fresh);
  pass.ops.attention(pass.rows(saved.inner), pass.rows(saved.attention_stats), attention_inputs(pass, saved, all));
}

void Sublayer::attend_backward(const Pass& pass, const Saved& saved, const Scratch& scratch,
                               const Context& context) const {
  Ops& ops = pass.ops;
  const int64_t queries = side_.sizes().query_width();
  const int64_t keys = side_.sizes().key_width();
  const Tensor d_up = up_gradient(pass, scratch);
  const Tensor d_kv = is_cross() ? scratch.up.matrix(scratch.up.rows * queries, context.source.rows, 2 * keys)
                                 : d_up.col_range(queries, 2 * keys);
  ops.attention_backward({d_up.col_range(0, queries), d_kv.col_range(0, keys), d_kv.col_range(keys, keys)},
                         inner_gradient(pass, scratch), pass.rows(saved.inner), pass.rows(saved.attention_stats),
                         attention_inputs(pass, saved, keys_and_values(pass, saved, context)));
  if (!is_cross()) return rotate(pass, d_up, context, true);
  ops.linear_weight_gradient(memory_.gradients(pass.gradients), d_kv, context.source);
  ops.linear_input_gradient(context.source_gradient, d_kv, memory_.matrix.in(pass.weights),
                            {.residual = context.source_gradient});
}

void Sublayer::rotate(const Pass& pass, Tensor qkv, const Context& context, bool inverse) const {
  if (context.rotations.empty()) return;
  pass.ops.rotate(qkv.col_range(0, side_.sizes().query_width() + side_.sizes().key_width()),
                  {context.rotations, pass.batch.positions, inverse});
}

Tensor Sublayer::keys_and_values(const Pass& pass, const Saved& saved, const Context& context) const {
  if (is_cross()) return saved.memory.first_rows(context.source.rows);
  return pass.rows(saved.up).col_range(side_.sizes().query_width(), 2 * side_.sizes().key_width());
}

AttentionInputs Sublayer::attention_inputs(const Pass& pass, const Saved& saved, ConstTensor keys_and_values) const {
  const StackConfig& sizes = side_.sizes();
  const DeviceBatch::Attention& rows = is_cross() ? pass.batch.cross : pass.batch.self;
  return {.q = pass.rows(saved.up).col_range(0, sizes.query_width()),
          .k = keys_and_values.col_range(0, sizes.key_width()),
          .v = keys_and_values.col_range(sizes.key_width(), sizes.key_width()),
          .queries = rows.queries,
          .keys = rows.keys,
          .heads = sizes.heads,
          .kv_heads = sizes.kv_heads,
          .causal = !is_cross() && !side_.is_encoder,
          .dropout = dropout(pass, side_.model.dropout.attention)};
}

Epilogue Sublayer::activation_epilogue(const Pass& pass, const Saved& saved) const {
  return {.activation = side_.model.activation,
          .pre_activation = pass.rows(saved.up),
          .dropout = dropout(pass, side_.model.dropout.activation)};
}

// The embedding has a side's first site, and each sublayer two.
Dropout Sublayer::dropout(const Pass& pass, float rate, bool of_output) const {
  return pass.batch.dropout(rate, side_.first_dropout_site() + 2 * place_.index + (of_output ? 2 : 1));
}

Tensor Sublayer::up_gradient(const Pass& pass, const Scratch& scratch) const {
  return scratch.up.matrix(0, pass.batch.tokens, up_.matrix.rows);
}

Tensor Sublayer::inner_gradient(const Pass& pass, const Scratch& scratch) const {
  return scratch.inner.matrix(0, pass.batch.tokens, down_.matrix.cols);
}

}  // namespace weft
