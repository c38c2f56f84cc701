#include "model/embedding.hpp"

#include <cmath>

#include "model/position_table.hpp"

namespace weft {
namespace {

Initializer table_initializer(const ModelConfig& config, int64_t width, double deviation, int64_t padding_row) {
  if (config.family == Family::fairseq) deviation = 1 / std::sqrt(static_cast<double>(width));
  return Initializer::normal(deviation, padding_row);
}

}  // namespace

Embedding::Embedding(Side side, ParameterLayout& layout, const TokenBuffers& buffers, int64_t length, Slot shared_table)
    : side_(side), tokens_(shared_table) {
  const ModelConfig& config = side.model;
  const StackConfig& sizes = side.sizes();
  if (!tokens_.present()) {
    tokens_ = layout.add(side.name() + ".embed_tokens.weight", {sizes.vocabulary.size, sizes.input_width},
                         table_initializer(config, sizes.input_width, 0.02, sizes.vocabulary.pad_id));
  }
  const int64_t first = config.first_position();
  if (sizes.positions == Positions::learned) {
    positions_ = layout.add(side.name() + ".embed_positions.weight", {first + sizes.max_positions, sizes.width},
                            table_initializer(config, sizes.width, 0.01, first - 1));
  } else if (sizes.positions == Positions::sinusoidal) {
    sinusoids_ = buffers.arena.take(Use::activations, DType::f32, first + length, sizes.width);
  } else if (sizes.positions == Positions::rotary) {
    rotations_ = buffers.arena.take(Use::activations, DType::f32, first + length, sizes.head_dim);
  }
  if (sizes.input_width != sizes.width) {
    projection_.matrix = layout.add(side.name() + ".project_in_dim.weight", {sizes.width, sizes.input_width},
                                    Initializer::xavier(sizes.width, sizes.input_width));
    layout.as_product(projection_);
    before_projection_ = buffers.take(sizes.input_width);
  }
  if (config.embedding_norm) {
    norm_ = Norm(config, layout, side.name() + ".layernorm_embedding", sizes.width);
    before_norm_ = buffers.take(sizes.width);
    norm_stats_ = buffers.take_stats(2);
  }
}

void Embedding::prepare(Device& device) const {
  const auto fill = [&](Tensor table, const std::vector<float>& values) {
    device.upload(table.flat({0, table.size()}), values.data());
    device.synchronize();
  };
  if (!sinusoids_.empty()) fill(sinusoids_, sinusoid_table(sinusoids_.rows, sinusoids_.cols));
  if (!rotations_.empty()) fill(rotations_, rotary_table(rotations_.rows, rotations_.cols, side_.model.rotary));
}

float Embedding::scale() const {
  return side_.model.scale_embedding ? std::sqrt(static_cast<float>(side_.sizes().width)) : 1;
}

Dropout Embedding::dropout(const Pass& pass) const {
  return pass.batch.dropout(side_.model.dropout.residual, side_.first_dropout_site());
}

void Embedding::forward(const Pass& pass, Tensor y) const {
  Ops& ops = pass.ops;
  const Lookup tokens{tokens_.in(pass.weights), pass.batch.inputs, scale()};
  const Lookup positions{positions_.present() ? positions_.in(pass.weights) : ConstTensor(sinusoids_),
                         pass.batch.positions};
  const Dropout dropout = this->dropout(pass);
  if (!projection_.matrix.present() && !norm_.present()) return ops.embed(y, tokens, positions, dropout);

  const Tensor sum = norm_.present() ? pass.rows(before_norm_) : y;
  if (projection_.matrix.present()) {
    const bool has_positions = !positions.table.empty();
    ops.embed(pass.rows(before_projection_), tokens, {}, {});
    if (has_positions) ops.embed(sum, positions, {}, {});
    ops.linear(sum, pass.rows(before_projection_), projection_.weights(pass.weights),
               {.residual = has_positions ? sum : Tensor{}});
  } else {
    ops.embed(sum, tokens, positions, {});
  }
  if (norm_.present()) norm_.forward(pass, y, norm_stats_, sum);
  if (dropout.active()) ops.dropout(y, y, dropout);
}

void Embedding::backward(const Pass& pass, Tensor gradient) const {
  Ops& ops = pass.ops;
  const DeviceBatch& batch = pass.batch;
  const Dropout dropout = this->dropout(pass);
  if (dropout.active()) ops.dropout(gradient, gradient, dropout);
  if (norm_.present()) norm_.backward(pass, gradient, gradient, pass.rows(before_norm_), norm_stats_);
  if (positions_.present()) {
    ops.embed_backward(positions_.in(pass.gradients.values), gradient, {batch.positions, batch.position_order});
  }
  if (projection_.matrix.present()) {
    const Tensor looked_up = pass.rows(before_projection_);
    ops.linear_weight_gradient(projection_.gradients(pass.gradients), gradient, looked_up);
    ops.linear_input_gradient(looked_up, gradient, projection_.matrix.in(pass.weights), {});
    gradient = looked_up;
  }
  ops.embed_backward(tokens_.in(pass.gradients.values), gradient,
                     {batch.inputs, batch.input_order, scale(), side_.sizes().vocabulary.pad_id});
}

}  // namespace weft
