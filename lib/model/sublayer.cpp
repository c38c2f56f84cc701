#include "model/sublayer.hpp"

#include <cmath>

namespace weft {
namespace {

struct LinearInitializers {
  Initializer matrix;
  Initializer bias;
};

// How the two products of a sublayer start.
std::pair<LinearInitializers, LinearInitializers> initializers(const ModelConfig& config, Sublayer::Kind kind) {
  const Initializer zero = Initializer::constant(0);
  if (config.family == Family::gpt2) {
    const double depth = std::sqrt(2.0 * static_cast<double>(config.layers));
    return {{Initializer::normal(0.02), zero}, {Initializer::normal(0.02 / depth), zero}};
  }
  const auto by_fan_in = [](int64_t in) { return Initializer::uniform(1 / std::sqrt(static_cast<double>(in))); };
  const int64_t width = config.width;
  if (kind == Sublayer::Kind::self_attention) {
    return {{Initializer::xavier(width, width, std::sqrt(0.5)), by_fan_in(width)},
            {Initializer::xavier(width, width), zero}};
  }
  return {{by_fan_in(width), by_fan_in(width)}, {by_fan_in(config.ffn_width), by_fan_in(config.ffn_width)}};
}

// One product that stands for each of the named ones.
LinearSlots add_linear(ParameterLayout& layout, const std::vector<std::string>& prefixes, int64_t out, int64_t in,
                       const LinearInitializers& start) {
  const auto named = [&](const char* suffix) {
    std::vector<std::string> names = prefixes;
    for (std::string& name : names) name += suffix;
    return names;
  };
  return {layout.add(named(".weight"), {out, in}, start.matrix), layout.add(named(".bias"), {out}, start.bias)};
}

}  // namespace

Sublayer::Sublayer(const ModelConfig& config, ParameterLayout& layout, Kind kind, const std::string& prefix, int index)
    : config_(config), kind_(kind), dropout_site_(1 + 2 * index) {
  const auto [up_start, down_start] = initializers(config, kind);
  const int64_t width = config.width;
  if (kind == Kind::self_attention) {
    const std::string name = prefix + ".self_attn";
    up_ = add_linear(layout, {name + ".q_proj", name + ".k_proj", name + ".v_proj"}, width, width, up_start);
    down_ = add_linear(layout, {name + ".out_proj"}, width, width, down_start);
    norm_ = layout.add_norm(name + "_layer_norm", width);
  } else {
    up_ = add_linear(layout, {prefix + ".fc1"}, config.ffn_width, width, up_start);
    down_ = add_linear(layout, {prefix + ".fc2"}, width, config.ffn_width, down_start);
    norm_ = layout.add_norm(prefix + ".final_layer_norm", width);
  }
}

Sublayer::Saved Sublayer::take_saved(const TokenBuffers& buffers) const {
  return {.norm_side = buffers.take(config_.width),
          .norm_stats = buffers.take_stats(2),
          .up = buffers.take(up_.matrix.rows),
          .inner = buffers.take(down_.matrix.cols),
          .attention_stats = buffers.take_stats(kind_ == Kind::self_attention ? config_.heads : 0)};
}

Sublayer::Scratch Sublayer::take_scratch(const ModelConfig& config, const TokenBuffers& buffers) {
  return {buffers.take(config.width), buffers.take(config.width),
          buffers.take(std::max(3 * config.width, config.ffn_width))};
}

AttentionInputs Sublayer::attention_inputs(const Pass& pass, const Saved& saved) const {
  const DeviceBatch& batch = pass.batch;
  const int64_t width = config_.width;
  const Tensor qkv = pass.rows(saved.up);
  const Tensor kv = batch.mode == Mode::decode ? saved.cache.first_rows(batch.cached + batch.tokens)
                                               : qkv.col_range(width, 2 * width);
  return {.q = qkv.col_range(0, width),
          .k = kv.col_range(0, width),
          .v = kv.col_range(width, width),
          .queries = batch.queries,
          .keys = batch.keys,
          .heads = config_.heads,
          .kv_heads = config_.heads,
          .causal = true,
          .dropout = batch.dropout(config_.dropout.attention, dropout_site_)};
}

Epilogue Sublayer::activation_epilogue(const Pass& pass, const Saved& saved) const {
  return {.activation = config_.activation,
          .pre_activation = pass.rows(saved.up),
          .dropout = pass.batch.dropout(config_.dropout.activation, dropout_site_)};
}

Dropout Sublayer::output_dropout(const Pass& pass) const {
  return pass.batch.dropout(config_.dropout.residual, dropout_site_ + 1);
}

void Sublayer::forward(const Pass& pass, Tensor y, ConstTensor x, const Saved& saved) const {
  Ops& ops = pass.ops;
  const Tensor norm_side = pass.rows(saved.norm_side);
  const Tensor inner = pass.rows(saved.inner);
  if (config_.pre_norm) ops.layer_norm(norm_side, pass.rows(saved.norm_stats), x, norm_.weights(pass.weights));
  const ConstTensor input = config_.pre_norm ? ConstTensor(norm_side) : x;

  if (kind_ == Kind::self_attention) {
    const Tensor qkv = pass.rows(saved.up);
    ops.linear(qkv, input, up_.weights(pass.weights), {});
    if (pass.batch.mode == Mode::decode) {
      ops.copy(saved.cache.row_range(pass.batch.cached, qkv.rows), qkv.col_range(config_.width, saved.cache.cols));
    }
    ops.attention(inner, pass.rows(saved.attention_stats), attention_inputs(pass, saved));
  } else {
    ops.linear(inner, input, up_.weights(pass.weights), activation_epilogue(pass, saved));
  }

  ops.linear(config_.pre_norm ? y : norm_side, inner, down_.weights(pass.weights),
             {.dropout = output_dropout(pass), .residual = x});
  if (!config_.pre_norm) ops.layer_norm(y, pass.rows(saved.norm_stats), norm_side, norm_.weights(pass.weights));
}

void Sublayer::backward(const Pass& pass, Tensor gradient, ConstTensor x, const Saved& saved,
                        const Scratch& scratch) const {
  Ops& ops = pass.ops;
  const ConstTensor norm_side = pass.rows(saved.norm_side);
  const ConstTensor inner = pass.rows(saved.inner);
  const Tensor narrow = pass.rows(scratch.narrow);
  const Tensor d_up = scratch.up.matrix(0, pass.batch.tokens, up_.matrix.rows);
  const auto norm_backward = [&](ConstTensor dy, ConstTensor input, ConstTensor residual) {
    ops.layer_norm_backward(gradient, norm_.gradients(pass.gradients), dy, input, pass.rows(saved.norm_stats),
                            norm_.gain.in(pass.weights), residual);
  };

  if (!config_.pre_norm) norm_backward(gradient, norm_side, {});
  const Dropout dropout = output_dropout(pass);
  if (dropout.active()) ops.dropout(narrow, gradient, dropout);
  const ConstTensor d_down = dropout.active() ? narrow : gradient;
  ops.linear_weight_gradient(down_.gradients(pass.gradients), d_down, inner);

  if (kind_ == Kind::self_attention) {
    const int64_t width = config_.width;
    const Tensor d_inner = pass.rows(scratch.inner);
    ops.linear_input_gradient(d_inner, d_down, down_.matrix.in(pass.weights), {});
    ops.attention_backward({d_up.col_range(0, width), d_up.col_range(width, width), d_up.col_range(2 * width, width)},
                           d_inner, inner, pass.rows(saved.attention_stats), attention_inputs(pass, saved));
  } else {
    ops.linear_input_gradient(d_up, d_down, down_.matrix.in(pass.weights), activation_epilogue(pass, saved));
  }

  ops.linear_weight_gradient(up_.gradients(pass.gradients), d_up, config_.pre_norm ? norm_side : x);
  if (config_.pre_norm) {
    ops.linear_input_gradient(narrow, d_up, up_.matrix.in(pass.weights), {});
    norm_backward(narrow, x, gradient);
  } else {
    ops.linear_input_gradient(gradient, d_up, up_.matrix.in(pass.weights), {.residual = gradient});
  }
}

}  // namespace weft
