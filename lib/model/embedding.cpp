#include "model/embedding.hpp"

#include <cmath>

namespace weft {
namespace {

constexpr uint32_t kDropoutSite = 0;

Initializer table_initializer(const ModelConfig& config, int64_t width, double gpt2_deviation, int64_t padding_row) {
  if (config.family == Family::gpt2) return Initializer::normal(gpt2_deviation, padding_row);
  return Initializer::normal(1 / std::sqrt(static_cast<double>(width)), padding_row);
}

}  // namespace

Embedding::Embedding(const ModelConfig& config, ParameterLayout& layout, const TokenBuffers& buffers, int64_t length)
    : config_(config) {
  tokens_ = layout.add({"decoder.embed_tokens.weight"}, {config.vocabulary.size, config.input_width},
                       table_initializer(config, config.input_width, 0.02, config.vocabulary.pad_id));
  const int64_t first = config.first_position();
  if (config.positions == Positions::learned) {
    positions_ = layout.add({"decoder.embed_positions.weight"}, {first + config.max_positions, config.width},
                            table_initializer(config, config.width, 0.01, first - 1));
  } else if (config.positions == Positions::sinusoidal) {
    sinusoids_ = buffers.arena.take(Use::activations, DType::f32, first + length, config.width);
  }
  if (config.input_width != config.width) {
    projection_.matrix = layout.add({"decoder.project_in_dim.weight"}, {config.width, config.input_width},
                                    Initializer::xavier(config.width, config.input_width));
    before_projection_ = buffers.take(config.input_width);
  }
  if (config.embedding_norm) {
    norm_ = layout.add_norm("decoder.layernorm_embedding", config.width);
    before_norm_ = buffers.take(config.width);
    norm_stats_ = buffers.take_stats(2);
  }
}

// All the sines, then all the cosines, then a zero if the width is odd.
void Embedding::prepare(Device& device) const {
  if (sinusoids_.empty()) return;
  const int64_t half = config_.width / 2;
  std::vector<float> table(sinusoids_.size());
  for (int64_t i = 0; i < half; ++i) {
    const double frequency =
        std::pow(10000.0, -static_cast<double>(i) / static_cast<double>(std::max<int64_t>(half - 1, 1)));
    for (int64_t position = 0; position < sinusoids_.rows; ++position) {
      const double angle = static_cast<double>(position) * frequency;
      table[position * config_.width + i] = static_cast<float>(std::sin(angle));
      table[position * config_.width + half + i] = static_cast<float>(std::cos(angle));
    }
  }
  device.upload(sinusoids_.flat({0, sinusoids_.size()}), table.data());
  device.synchronize();
}

float Embedding::scale() const {
  return config_.scale_embedding ? std::sqrt(static_cast<float>(config_.width)) : 1;
}

void Embedding::forward(const Pass& pass, Tensor y) const {
  Ops& ops = pass.ops;
  const Lookup tokens{tokens_.in(pass.weights), pass.batch.inputs, scale()};
  const Lookup positions{positions_.present() ? positions_.in(pass.weights) : ConstTensor(sinusoids_),
                         pass.batch.positions};
  const Dropout dropout = pass.batch.dropout(config_.dropout.residual, kDropoutSite);
  if (!projection_.matrix.present() && !norm_.present()) return ops.embed(y, tokens, positions, dropout);

  const Tensor sum = norm_.present() ? pass.rows(before_norm_) : y;
  if (projection_.matrix.present()) {
    const bool has_positions = config_.positions != Positions::none;
    ops.embed(pass.rows(before_projection_), tokens, {}, {});
    if (has_positions) ops.embed(sum, positions, {}, {});
    ops.linear(sum, pass.rows(before_projection_), projection_.weights(pass.weights),
               {.residual = has_positions ? sum : Tensor{}});
  } else {
    ops.embed(sum, tokens, positions, {});
  }
  if (norm_.present()) ops.layer_norm(y, pass.rows(norm_stats_), sum, norm_.weights(pass.weights));
  if (dropout.active()) ops.dropout(y, y, dropout);
}

void Embedding::backward(const Pass& pass, Tensor gradient) const {
  Ops& ops = pass.ops;
  const DeviceBatch& batch = pass.batch;
  const Dropout dropout = batch.dropout(config_.dropout.residual, kDropoutSite);
  if (dropout.active()) ops.dropout(gradient, gradient, dropout);
  if (norm_.present()) {
    ops.layer_norm_backward(gradient, norm_.gradients(pass.gradients), gradient, pass.rows(before_norm_),
                            pass.rows(norm_stats_), norm_.gain.in(pass.weights), {});
  }
  if (positions_.present()) {
    ops.embed_backward(positions_.in(pass.gradients), gradient, {batch.positions, batch.position_order});
  }
  if (projection_.matrix.present()) {
    const Tensor looked_up = pass.rows(before_projection_);
    ops.linear_weight_gradient(projection_.gradients(pass.gradients), gradient, looked_up);
    ops.linear_input_gradient(looked_up, gradient, projection_.matrix.in(pass.weights), {});
    gradient = looked_up;
  }
  ops.embed_backward(tokens_.in(pass.gradients), gradient,
                     {batch.inputs, batch.input_order, scale(), config_.vocabulary.pad_id});
}

}  // namespace weft
