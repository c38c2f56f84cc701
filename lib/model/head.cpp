#include "model/head.hpp"

#include <cmath>

namespace weft {

Head::Head(const ModelConfig& config, ParameterLayout& layout, const TokenBuffers& buffers, Slot token_table,
           int64_t logits_bytes)
    : eos_id_(config.vocabulary.eos_id) {
  if (config.final_norm) {
    norm_ = Norm(config, layout, "decoder.layer_norm", config.width);
    normed_ = buffers.take(config.width);
    norm_stats_ = buffers.take_stats(2);
  }
  if (config.output_width != config.width) {
    projection_.matrix = layout.add("decoder.project_out_dim.weight", {config.output_width, config.width},
                                    Initializer::xavier(config.output_width, config.width));
    layout.as_product(projection_);
    projected_ = buffers.take(config.output_width);
  }
  const int64_t vocabulary = config.vocabulary.size;
  table_.matrix = config.tied
                      ? token_table
                      : layout.add("decoder.output_projection.weight", {vocabulary, config.output_width},
                                   Initializer::normal(config.family == Family::llama
                                                           ? 0.02
                                                           : 1 / std::sqrt(static_cast<double>(config.output_width))));
  layout.as_product(table_);  // the head comes first in a backward pass, so the lookups of a tied table add to it
  // Aligned rows, and whole tiles of them.
  const int64_t stride = round_up(vocabulary, 64);
  const int64_t rows = std::max<int64_t>(logits_bytes / (stride * size_of(buffers.dtype)) / 64, 1) * 64;
  logits_ = buffers.arena.take(Use::activations, buffers.dtype, std::min(rows, buffers.tokens), stride)
                .col_range(0, vocabulary);
}

ConstTensor Head::features(const Pass& pass, ConstTensor x) const {
  if (norm_.present()) {
    norm_.forward(pass, normed_.first_rows(x.rows), norm_stats_, x);
    x = normed_.first_rows(x.rows);
  }
  if (projection_.matrix.present()) {
    pass.ops.linear(projected_.first_rows(x.rows), x, projection_.weights(pass.weights), {});
    x = projected_.first_rows(x.rows);
  }
  return x;
}

void Head::take_loss(const Pass& pass, Tensor gradient, ConstTensor features, const Criterion& criterion) const {
  Ops& ops = pass.ops;
  for (int64_t first = 0; first < features.rows; first += logits_.rows) {
    const int64_t count = std::min(logits_.rows, features.rows - first);
    const Tensor logits = logits_.first_rows(count);
    const ConstTensor x = features.row_range(first, count);
    ops.linear(logits, x, table_.weights(pass.weights), {});
    ops.cross_entropy(criterion.sums, logits,
                      {.targets = pass.batch.targets.col_range(first, count),
                       .label_smoothing = criterion.label_smoothing,
                       .want_gradient = !gradient.empty(),
                       .gradient_scale = criterion.gradient_scale});
    if (gradient.empty()) continue;
    ops.linear_weight_gradient(table_.gradients({pass.gradients.values, pass.gradients.fresh && first == 0}), logits,
                               x);
    ops.linear_input_gradient(gradient.row_range(first, count), logits, table_.matrix.in(pass.weights), {});
  }
}

void Head::score(const Pass& pass, ConstTensor x, const Criterion& criterion) const {
  const ConstTensor all = features(pass, x);
  if (criterion.rows.empty()) return take_loss(pass, {}, all, criterion);
  for (const Range rows : criterion.rows) {
    DeviceBatch part = pass.batch;
    part.targets = part.targets.col_range(rows.begin, rows.size());
    take_loss({pass.ops, part, pass.weights}, {}, all.row_range(rows.begin, rows.size()), criterion);
  }
}

void Head::backward(const Pass& pass, Tensor gradient, ConstTensor x, const Criterion& criterion) const {
  Ops& ops = pass.ops;
  if (projection_.matrix.present()) {
    const Tensor projected = pass.rows(projected_);
    take_loss(pass, projected, features(pass, x), criterion);
    ops.linear_weight_gradient(projection_.gradients(pass.gradients), projected,
                               norm_.present() ? ConstTensor(pass.rows(normed_)) : x);
    ops.linear_input_gradient(gradient, projected, projection_.matrix.in(pass.weights), {});
  } else {
    take_loss(pass, gradient, features(pass, x), criterion);
  }
  if (norm_.present()) norm_.backward(pass, gradient, gradient, x, norm_stats_);
}

ConstTensor Head::last_logits(const Pass& pass, ConstTensor x) const {
  const Tensor logits = logits_.first_rows(1);
  pass.ops.linear(logits, features(pass, x.row_range(x.rows - 1, 1)), table_.weights(pass.weights), {});
  return logits;
}

void Head::top_tokens(const Pass& pass, TopTokens top, ConstTensor x, float temperature) const {
  x = features(pass, x);
  for (int64_t first = 0; first < x.rows; first += logits_.rows) {
    const int64_t count = std::min(logits_.rows, x.rows - first);
    const Tensor logits = logits_.first_rows(count);
    pass.ops.linear(logits, x.row_range(first, count), table_.weights(pass.weights), {});
    pass.ops.top_tokens({top.ids.row_range(first, count), top.log_probabilities.row_range(first, count)}, logits,
                        temperature, eos_id_);
  }
}

}  // namespace weft
