#include "model/stack.hpp"

#include <ranges>

namespace weft {
namespace {

using Kind = Sublayer::Kind;

std::vector<Kind> kinds_of(Side side) {
  if (side.is_encoder || !side.model.encoder) return {Kind::self_attention, Kind::feed_forward};
  return {Kind::self_attention, Kind::cross_attention, Kind::feed_forward};
}

void visit(std::vector<int>& route, int unit) {
  if (route.empty() || route.back() != unit) route.push_back(unit);
}

}  // namespace

Stack::Stack(Side side, const ModelUse& use, ParameterLayout& layout, Arena& arena)
    : recompute_(use.recompute), pre_norm_(side.sizes().pre_norm) {
  const StackConfig& sizes = side.sizes();
  const TokenBuffers buffers{arena, use.dtype, use.limits.tokens};
  const std::vector<Kind> kinds = kinds_of(side);
  const bool trains = use.mode == Mode::train;
  const bool whole_blocks = use.unit_size == UnitSize::block;
  std::vector<Step> first_layer;
  Tensor stream = buffers.take(sizes.width);
  for (int64_t layer = 0; layer < sizes.layers; ++layer) {
    const bool own_buffers = layer == 0 || (trains && !use.recompute);
    for (size_t i = 0; i < kinds.size(); ++i) {
      const Sublayer::Place place{kinds[i], layer, static_cast<int>(layer * kinds.size() + i),
                                  use.unit_size == UnitSize::matrix};
      if (i == 0 || !whole_blocks) {
        layout.add_unit(whole_blocks ? fmt::format("{}.layers.{}", side.name(), layer)
                                     : Sublayer::name_of(side, place));
        spans_.emplace_back();
      }
      const Sublayer sublayer(side, layout, place);
      Step step{sublayer, own_buffers ? sublayer.take_saved(buffers) : first_layer[i].saved, stream, stream};
      const bool ends_span = !whole_blocks || i + 1 == kinds.size();
      if (trains) step.output = own_buffers || ends_span ? buffers.take(sizes.width) : first_layer[i].output;
      stream = step.output;
      spans_.back().push_back(step);
      if (layer == 0) first_layer.push_back(step);
    }
  }

  const int64_t width = 2 * sizes.key_width();
  if (side.is_encoder) return;
  if (use.beam_rows > 0) {
    self_cache_ = {{arena, use.dtype, use.beam_rows}, width, sizes.layers, true};
    cross_cache_ = {buffers, width, sizes.layers, true};
  } else if (use.mode == Mode::decode) {
    self_cache_ = {{arena, use.dtype, use.limits.length}, width, sizes.layers, false};
  }
}

void Stack::add_forward_route(std::vector<int>& route) const {
  for (const Span& span : spans_) {
    visit(route, span.front().sublayer.up_unit());
    visit(route, span.back().sublayer.down_unit());
  }
}

// A span has at most two units, so recomputing it gathers nothing twice.
void Stack::add_backward_route(std::vector<int>& route) const {
  for (const Span& span : std::views::reverse(spans_)) {
    if (is_recomputed(span)) visit(route, span.front().sublayer.up_unit());
    visit(route, span.back().sublayer.down_unit());
    visit(route, span.front().sublayer.up_unit());
  }
}

void Stack::run_forward(const Run& run, const Span& span, bool wants_output) {
  const bool has_work = run.batch.tokens > 0;
  Sublayer::Context context = run.context;
  for (const Step& step : span) {
    const Sublayer& sublayer = step.sublayer;
    context.cache = sublayer.kind() == Kind::cross_attention ? &cross_cache_ : &self_cache_;
    const Pass up{run.ops, run.batch, run.walk.weights(sublayer.up_unit())};
    if (has_work) sublayer.forward_up(up, up.rows(step.input), step.saved, context);
    // The backward pass needs the last product's result only if a norm follows it.
    if (!wants_output && pre_norm_ && &step == &span.back()) return;
    const Pass down{run.ops, run.batch, run.walk.weights(sublayer.down_unit())};
    if (has_work) sublayer.forward_down(down, down.rows(step.output), down.rows(step.input), step.saved);
  }
}

void Stack::forward(const Run& run) {
  for (const Span& span : spans_) run_forward(run, span, true);
}

void Stack::backward(const Run& run, Tensor gradient, const Sublayer::Scratch& scratch) {
  const bool has_work = run.batch.tokens > 0;
  const auto enter = [&](int unit) {
    return Pass{run.ops, run.batch, run.walk.weights(unit), run.walk.gradients(unit, run.ops, has_work)};
  };
  for (const Span& span : std::views::reverse(spans_)) {
    if (is_recomputed(span)) run_forward(run, span, false);
    for (const Step& step : std::views::reverse(span)) {
      const Sublayer& sublayer = step.sublayer;
      const Pass down = enter(sublayer.down_unit());
      if (has_work) sublayer.backward_down(down, gradient, step.saved, scratch);
      if (sublayer.up_unit() != sublayer.down_unit()) run.walk.submit();
      const Pass up = enter(sublayer.up_unit());
      if (has_work) sublayer.backward_up(up, gradient, up.rows(step.input), step.saved, scratch, run.context);
    }
    run.walk.submit();
  }
}

}  // namespace weft
