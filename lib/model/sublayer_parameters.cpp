// A sublayer's parameters and buffers. Its passes are in sublayer.cpp.

#include <cmath>

#include "model/sublayer.hpp"

namespace weft {
namespace {

struct Projection {
  std::string name;
  int64_t out;
};

// How fairseq starts a product: the matrix by Xavier's rule with this gain, or if that is 0 as PyTorch would.
struct Start {
  double xavier_gain = 0;
  bool zero_bias = false;
  bool ends_branch = false;
};

// One product that stands for all the projections.
LinearSlots add_linear(const ModelConfig& config, ParameterLayout& layout, const std::vector<Projection>& projections,
                       int64_t in, Start start) {
  const Initializer by_fan_in = Initializer::uniform(1 / std::sqrt(static_cast<double>(in)));
  const bool fairseq = config.family == Family::fairseq;
  const bool by_depth = config.family == Family::gpt2 && start.ends_branch;
  std::vector<Parameter> matrices;
  std::vector<Parameter> biases;
  for (const auto& [name, out] : projections) {
    Initializer matrix = start.xavier_gain > 0 ? Initializer::xavier(out, in, start.xavier_gain) : by_fan_in;
    if (!fairseq)
      matrix = Initializer::normal(by_depth ? 0.02 / std::sqrt(2.0 * static_cast<double>(config.layers)) : 0.02);
    matrices.push_back({name + ".weight", {out, in}, matrix});
    biases.push_back({name + ".bias", {out}, fairseq && !start.zero_bias ? by_fan_in : Initializer::constant(0)});
  }
  return layout.as_product({layout.add_stacked(matrices), config.biases ? layout.add_stacked(biases) : Slot{}});
}

std::string block_name(Side side, const Sublayer::Place& place) {
  return fmt::format("{}.layers.{}", side.name(), place.layer);
}

}  // namespace

std::string Sublayer::name_of(Side side, const Place& place) {
  constexpr const char* names[] = {".self_attn", ".encoder_attn", ".ffn"};
  return block_name(side, place) + names[static_cast<int>(place.kind)];
}

// The norm goes with the product that it is next to.
Sublayer::Sublayer(Side side, ParameterLayout& layout, const Place& place)
    : side_(side), place_(place), up_unit_(layout.newest_unit()), down_unit_(up_unit_) {
  const std::string name = name_of(side, place);
  const auto declare_norm = [&] {
    norm_ = Norm(side.model, layout,
                 (kind() == Kind::feed_forward ? block_name(side, place) + ".final" : name) + "_layer_norm",
                 side.sizes().width);
  };
  if (side.sizes().pre_norm) declare_norm();
  declare_up(layout);
  if (place.split) down_unit_ = layout.add_unit(name);
  declare_down(layout);
  if (!side.sizes().pre_norm) declare_norm();
}

void Sublayer::declare_up(ParameterLayout& layout) {
  const ModelConfig& config = side_.model;
  const StackConfig& sizes = side_.sizes();
  if (kind() == Kind::feed_forward) {
    const std::string block = block_name(side_, place_);
    std::vector<Projection> projections{{block + ".fc1", sizes.ffn_width}};
    if (config.gated) projections.insert(projections.begin(), {block + ".gate_proj", sizes.ffn_width});
    up_ = add_linear(config, layout, projections, sizes.width, {});
    return;
  }
  const std::string name = name_of(side_, place_);
  const Projection q{name + ".q_proj", sizes.query_width()};
  const Projection k{name + ".k_proj", sizes.key_width()};
  const Projection v{name + ".v_proj", sizes.key_width()};
  const int64_t key_input = is_cross() ? config.encoder->width : sizes.width;
  const Start start{.xavier_gain = key_input == sizes.width ? std::sqrt(0.5) : 1};
  up_ = add_linear(config, layout, is_cross() ? std::vector{q} : std::vector{q, k, v}, sizes.width, start);
  if (is_cross()) memory_ = add_linear(config, layout, {k, v}, key_input, start);
}

void Sublayer::declare_down(ParameterLayout& layout) {
  const StackConfig& sizes = side_.sizes();
  if (kind() == Kind::feed_forward) {
    down_ = add_linear(side_.model, layout, {{block_name(side_, place_) + ".fc2", sizes.width}}, sizes.ffn_width,
                       {.ends_branch = true});
  } else {
    down_ = add_linear(side_.model, layout, {{name_of(side_, place_) + ".out_proj", sizes.width}}, sizes.query_width(),
                       {.xavier_gain = 1, .zero_bias = true, .ends_branch = true});
  }
}

Sublayer::Saved Sublayer::take_saved(const TokenBuffers& buffers) const {
  return {.norm_side = buffers.take(side_.sizes().width),
          .norm_stats = buffers.take_stats(2),
          .up = buffers.take(up_.matrix.rows),
          .memory = buffers.take(memory_.matrix.rows),
          .inner = buffers.take(down_.matrix.cols),
          .attention_stats = buffers.take_stats(kind() == Kind::feed_forward ? 0 : side_.sizes().heads)};
}

Sublayer::Scratch Sublayer::take_scratch(const ModelConfig& config, const TokenBuffers& buffers) {
  const auto widest = [&](const auto& width_of) {
    return buffers.take(std::max(width_of(config), config.encoder ? width_of(*config.encoder) : 0));
  };
  const int64_t gates = config.gated ? 1 : 0;
  return {widest([](const StackConfig& sizes) { return sizes.width; }),
          widest([&](const StackConfig& sizes) { return std::max(sizes.query_width(), gates * sizes.ffn_width); }),
          widest([&](const StackConfig& sizes) {
            return std::max(sizes.query_width() + 2 * sizes.key_width(), (1 + gates) * sizes.ffn_width);
          })};
}

}  // namespace weft
