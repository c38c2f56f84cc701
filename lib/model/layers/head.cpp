#include "model/layers/head.hpp"

namespace weft {

Head::Head(Builder builder, const HeadSpec& spec, Slot token_table, const DeviceInfo& device)
    : eos_id_(builder.stack.vocabulary.eos_id),
      unit_(spec.tied ? kRootUnit : kHeadUnit),
      soft_cap_(static_cast<float>(spec.soft_cap)) {
  const int64_t width = builder.stack.width;
  const int64_t vocabulary = builder.stack.vocabulary.size;
  const DType dtype = builder.use.dtype;
  Declarations& declared = builder.declared;
  const int64_t forward_before = declared.forward.with_weights;
  const int64_t backward_before = declared.backward.with_weights;
  if (builder.use.limits.has_loss_weights) scored_ = builder.take(width);
  if (builder.stack.final_norm) {
    norm_ = Norm(builder, "decoder.layer_norm");
    normed_ = builder.take(width);
  }
  if (spec.width != width) {
    projection_ = {builder, {{"decoder.project_out_dim", spec.width}}, width, Role::projection};
    projected_ = builder.take(spec.width);
  }
  const auto add_bias = [&] {
    if (!spec.bias) return;
    const Parameter bias{
        .name = "decoder.output_projection.bias", .shape = {vocabulary}, .role = Role::head, .frozen = true};
    table_ = table_.with_bias(builder.declared.parameters.add({bias}));
  };
  if (spec.tied) {
    table_ = Linear(builder, token_table);
    add_bias();
  } else {
    builder.declared.parameters.add_head_unit([&] {
      table_ = Linear(builder, {{"decoder.output_projection", vocabulary}}, spec.width, Role::head);
      add_bias();
    });
  }
  declared.forward.in_head = declared.forward.with_weights - forward_before;
  declared.backward.in_head = declared.backward.with_weights - backward_before;

  // Aligned rows, and whole tiles of them.
  const int64_t stride = round_up(vocabulary, 64);
  const int64_t fitting = device.logits_bytes / builder.use.context_parallel / (stride * size_of(dtype));
  const int64_t rows = std::max<int64_t>(std::min(fitting, device.most_logits_rows) / 64, 1) * 64;
  logits_ =
      builder.arena.take(Use::activations, dtype, std::min(rows, builder.tokens), stride).col_range(0, vocabulary);

  Workload& workload = builder.declared.workload;
  workload.vocab_size = vocabulary;
  workload.logits_rows = logits_.rows;
  raise_to(workload.ffn_width, spec.width);
}

ConstTensor Head::features(const Pass& pass, ConstTensor x) const {
  if (norm_.present()) {
    norm_.forward(pass, normed_.first_rows(x.rows), x);
    x = normed_.first_rows(x.rows);
  }
  if (projection_.present()) {
    projection_.forward(pass, projected_.first_rows(x.rows), x);
    x = projected_.first_rows(x.rows);
  }
  return x;
}

// The logits are those of these rows. A part may lie in several such chunks.
void Head::add_to_parts(const Pass& pass, const LossParts& parts, Range rows) const {
  const int64_t before = pass.batch.targets_before;
  int64_t part = std::ranges::upper_bound(parts.ends, before + rows.begin) - parts.ends.begin();
  for (int64_t first = rows.begin; first < rows.end && part < std::ssize(parts.ends); ++part) {
    const int64_t count = std::min(parts.ends[part] - before, rows.end) - first;
    if (count == 0) continue;
    pass.ops.cross_entropy(parts.sums.row_range(part, 1).matrix(0, 2, parts.sums.cols / 2),
                           logits_.row_range(first - rows.begin, count),
                           {.targets = pass.batch.targets.col_range(first, count), .soft_cap = soft_cap_});
    first += count;
  }
}

void Head::loss_of_all(const Pass& pass, const Pass& table, Tensor gradient, ConstTensor x,
                       const Criterion& criterion) const {
  const ConstTensor all = features(pass, x);
  const Tensor d_features = projection_.present() ? projected_.first_rows(x.rows) : gradient;
  Pass chunk = table;
  for (int64_t first = 0; first < x.rows; first += logits_.rows, chunk.gradients.fresh = false) {
    const int64_t count = std::min(logits_.rows, x.rows - first);
    const Tensor logits = logits_.first_rows(count);
    table_.forward(table, logits, all.row_range(first, count));
    add_to_parts(pass, criterion.parts, {first, first + count});
    pass.ops.cross_entropy(criterion.sums, logits,
                           {.targets = pass.batch.targets.col_range(first, count),
                            .label_smoothing = criterion.label_smoothing,
                            .want_gradient = !gradient.empty(),
                            .gradient_scale = criterion.gradient_scale,
                            .soft_cap = soft_cap_,
                            .z_loss = criterion.z_loss});
    if (gradient.empty()) continue;
    table_.without_bias().backward(chunk, stops_gradient_ ? Tensor{} : d_features.row_range(first, count), logits,
                                   all.row_range(first, count));
  }
  if (gradient.empty() || stops_gradient_) return;
  if (projection_.present())
    projection_.backward(pass, gradient, d_features, norm_.present() ? ConstTensor(normed_.first_rows(x.rows)) : x);
  if (norm_.present()) norm_.backward(pass, gradient, gradient, x);
}

// A lookup gathers the rows that are in the loss. Another spreads their gradient out, with a row of zeros for the rest.
void Head::loss(const Pass& pass, const Pass& table, Tensor gradient, ConstTensor x, const Criterion& criterion) const {
  Ops& ops = pass.ops;
  const int64_t count = pass.batch.targets.cols;
  if (count == x.rows) return loss_of_all(pass, table, gradient, x, criterion);
  if (scored_.empty()) throw Error("the model's buffers were not planned for weights in the loss");
  const Tensor scored = scored_.first_rows(count);
  if (count > 0) {
    ops.embed(scored, {x, pass.batch.scored_rows}, {}, {});
    loss_of_all(pass, table, gradient.first_rows(count), scored, criterion);
  }
  if (gradient.empty() || stops_gradient_) return;
  if (count > 0) ops.copy(scored, gradient.first_rows(count));
  ops.zero(scored_.row_range(count, 1));
  ops.embed(gradient, {scored_.first_rows(count + 1), pass.batch.scored_places}, {}, {});
}

ConstTensor Head::last_logits(const Pass& pass, const Pass& table, ConstTensor x) const {
  const Tensor logits = logits_.first_rows(1);
  table_.forward(table, logits, features(pass, x.row_range(x.rows - 1, 1)));
  if (soft_cap_ > 0) pass.ops.soft_cap(logits, soft_cap_);
  return logits;
}

void Head::top_tokens(const Pass& pass, const Pass& table, TopTokens top, ConstTensor x, float temperature) const {
  x = features(pass, x);
  for (int64_t first = 0; first < x.rows; first += logits_.rows) {
    const int64_t count = std::min(logits_.rows, x.rows - first);
    const Tensor logits = logits_.first_rows(count);
    table_.forward(table, logits, x.row_range(first, count));
    pass.ops.top_tokens({top.ids.row_range(first, count), top.log_probabilities.row_range(first, count), soft_cap_},
                        logits, temperature, eos_id_);
  }
}

}  // namespace weft
