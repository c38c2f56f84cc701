#include "model/layers/embedding.hpp"

#include <cmath>

namespace weft {

Embedding::Embedding(Builder builder, Slot shared_table)
    : scale_(builder.stack.embedding.scaled ? std::sqrt(static_cast<float>(builder.stack.width)) : 1),
      pad_id_(builder.stack.vocabulary.pad_id >= 0 ? builder.stack.vocabulary.pad_id
                                                   : builder.stack.embedding.frozen_id),
      dropout_(builder.stack.embedding.dropout),
      site_(builder.dropout_site(0)),
      tokens_(shared_table) {
  const StackSpec& stack = builder.stack;
  const EmbeddingSpec& spec = stack.embedding;
  const size_t trained_before = builder.declared.parameters.trained_so_far();
  const auto add_table = [&](const char* name, int64_t rows, int64_t width, Role role, int64_t padding_row) {
    return builder.declared.parameters.add({{builder.name() + name, {rows, width}, role, width, padding_row}});
  };
  if (!tokens_.present())
    tokens_ = add_table(".embed_tokens.weight", stack.vocabulary.size, spec.width, Role::token_table, pad_id_);
  if (spec.positions == Positions::learned) {
    positions_ = add_table(".embed_positions.weight", spec.first_position + stack.max_positions, stack.width,
                           Role::position_table, spec.first_position - 1);
  } else if (spec.positions == Positions::sinusoidal || spec.positions == Positions::marian) {
    sinusoids_ = builder.take_positions(stack.width);
  }
  if (spec.width != stack.width) {
    projection_ = {builder, {{builder.name() + ".project_in_dim", stack.width}}, spec.width, Role::projection};
    before_projection_ = builder.take(spec.width);
    raise_to(builder.declared.workload.ffn_width, spec.width);
  }
  if (spec.norm) {
    norm_ = Norm(builder, builder.name() + ".layernorm_embedding");
    before_norm_ = builder.take(stack.width);
  }
  is_trained_ = tokens_.is_trained() || builder.declared.parameters.trained_so_far() > trained_before;
}

void Embedding::forward(const Pass& pass, Tensor y) const {
  Ops& ops = pass.ops;
  const Lookup tokens{pass.weights_of(tokens_), pass.batch.inputs, scale_};
  const Lookup positions{positions_.present() ? pass.weights_of(positions_) : sinusoids_, pass.batch.positions};
  const Dropout dropout = pass.batch.dropout(dropout_, site_);
  if (!projection_.present() && !norm_.present()) return ops.embed(y, tokens, positions, dropout);

  const Tensor sum = norm_.present() ? pass.rows(before_norm_) : y;
  if (projection_.present()) {
    const bool has_positions = !positions.table.empty();
    ops.embed(pass.rows(before_projection_), tokens, {}, {});
    if (has_positions) ops.embed(sum, positions, {}, {});
    projection_.forward(pass, sum, pass.rows(before_projection_), {.residual = has_positions ? sum : Tensor{}});
  } else {
    ops.embed(sum, tokens, positions, {});
  }
  if (norm_.present()) norm_.forward(pass, y, sum);
  if (dropout.active()) ops.dropout(y, y, dropout);
}

void Embedding::backward(const Pass& pass, Tensor gradient) const {
  if (!is_trained_) return;
  Ops& ops = pass.ops;
  const DeviceBatch& batch = pass.batch;
  const Dropout dropout = batch.dropout(dropout_, site_);
  if (dropout.active()) ops.dropout(gradient, gradient, dropout);
  if (norm_.present()) norm_.backward(pass, gradient, gradient, pass.rows(before_norm_));
  if (positions_.is_trained())
    ops.embed_backward(pass.gradient_of(positions_), gradient, {batch.positions, batch.position_order});
  if (projection_.present()) {
    const Tensor looked_up = pass.rows(before_projection_);
    projection_.backward(pass, looked_up, gradient, looked_up);
    gradient = looked_up;
  }
  if (tokens_.frozen) return;
  ops.embed_backward(pass.gradient_of(tokens_), gradient, {batch.inputs, batch.input_order, scale_, pad_id_});
}

}  // namespace weft
