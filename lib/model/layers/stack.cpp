#include "model/layers/stack.hpp"

#include <ranges>

#include "model/layers/attention.hpp"
#include "model/layers/experts.hpp"
#include "model/layers/mlp.hpp"

namespace weft {
namespace {

void visit(std::vector<int>& route, int unit) {
  if (route.empty() || route.back() != unit) route.push_back(unit);
}

}  // namespace

Stack::Stack(Builder builder, const StackSpec* encoder, TrainedInputs trained)
    : recompute_(builder.use.recompute == Recompute::blocks) {
  const ModelUse& use = builder.use;
  const StackSpec& spec = builder.stack;
  const bool trains = use.mode == Mode::train;
  const bool whole_blocks = use.unit_size == UnitSize::block;
  Tensor stream = builder.take_own(spec.width);
  Tensor spare;  // for a stream that is not kept
  const auto take_spare = [&]() -> Tensor& {
    if (spare.empty()) spare = builder.take_own(spec.width);
    return spare;
  };
  // No backward pass reads the stream below the lowest trained parameter, so two buffers take it in turn.
  bool needs_gradient = trained.embedding;
  Tensor unread = stream;
  Tensor other_unread;
  const auto take_span_output = [&] {
    if (needs_gradient) return builder.take_own(spec.width);
    if (other_unread.empty()) other_unread = builder.take_own(spec.width);
    std::swap(unread, other_unread);
    return unread;
  };
  Declarations& declared = builder.declared;
  int64_t sites = 0;
  int64_t cache_width = 0;
  for (int64_t layer = 0; layer < std::ssize(spec.blocks); ++layer) {
    const BlockSpec& block = spec.blocks[layer];
    const std::string name = fmt::format("{}.layers.{}", builder.name(), layer);
    if (!trains || recompute_ || !needs_gradient) builder.recycle();  // nothing of the block before is kept
    const Tensor block_input = stream;
    const auto begin_span = [&](const std::string& unit) {
      declared.parameters.add_unit(unit);
      spans_.emplace_back();
    };
    const auto add = [&]<class Kind>(std::type_identity<Kind>, const char* unit, const char* norm, auto... arguments) {
      if (!whole_blocks) begin_span(name + unit);
      const Branch::Place place{name, layer, builder.dropout_site(++sites)};
      constexpr bool kEndsBlock = !std::is_same_v<Kind, Attention>;
      const auto parallel = kEndsBlock ? Sublayer::Parallel::second : Sublayer::Parallel::first;
      const Sublayer::Wiring wiring{block.pre_norm, block.norms != BranchNorms::output ? name + norm : "",
                                    block.norms != BranchNorms::input ? name + unit + "_output_norm" : "",
                                    block.parallel ? parallel : Sublayer::Parallel::no};
      const size_t trained_before = declared.parameters.trained_so_far();
      const Work work_before = declared.backward;
      Sublayer sublayer(builder, wiring, builder.dropout_site(++sites),
                        [&] { return std::make_unique<Kind>(builder, block, place, arguments...); });
      const bool reads_source = (std::is_pointer_v<decltype(arguments)> || ...);
      if (!needs_gradient) sublayer.stop_gradient();
      needs_gradient |= declared.parameters.trained_so_far() > trained_before || (reads_source && trained.source);
      if (!needs_gradient) declared.backward = work_before;
      const Tensor residual = stream;
      // Only post-norm has room for its input to be redone.
      const bool redone = needs_gradient && builder.redoes_cheap_ops() && !block.pre_norm &&
                          (!kEndsBlock || (layer + 1 < std::ssize(spec.blocks) && !spec.blocks[layer + 1].pre_norm));
      if (redone) {
        sublayer.prepare_to_redo_output(builder);
        stream = take_spare();
      } else if (trains && block.parallel && !kEndsBlock) {
        stream = take_spare();  // no backward pass reads it
      } else if (trains) {
        stream = kEndsBlock || !whole_blocks ? take_span_output() : builder.take(spec.width);
      } else if (block.pre_norm) {
        std::swap(stream, take_spare());  // a 16-bit sum in place costs a GPU another pass
      }
      spans_.back().push_back(
          {std::move(sublayer), block.parallel ? block_input : residual, residual, stream, redone, needs_gradient});
    };
    if (whole_blocks) begin_span(name);
    add(std::type_identity<Attention>{}, ".self_attn", ".self_attn_layer_norm", nullptr);
    if (encoder != nullptr) add(std::type_identity<Attention>{}, ".encoder_attn", ".encoder_attn_layer_norm", encoder);
    if (block.experts.present()) {
      add(std::type_identity<Experts>{}, ".ffn", ".final_layer_norm");
    } else {
      add(std::type_identity<Mlp>{}, ".ffn", ".final_layer_norm");
    }
    raise_to(cache_width, 2 * block.attention.key_width());
  }

  if (builder.is_encoder) return;
  if (use.beam_rows > 0) {
    self_cache_ = {builder, use.beam_rows, cache_width, true};
    cross_cache_ = {builder, use.rows(), cache_width, true};
  } else if (use.mode == Mode::decode) {
    self_cache_ = {builder, use.limits.length, cache_width, false};
  }
}

void Stack::add_forward_route(std::vector<int>& route) const {
  for (const Span& span : spans_) {
    visit(route, span.front().sublayer.input_unit());
    visit(route, span.back().sublayer.output_unit());
  }
}

// A span has at most two units, so recomputing it gathers nothing twice.
void Stack::add_backward_route(std::vector<int>& route) const {
  for (const Span& span : std::views::reverse(spans_)) {
    if (!span.back().needs_gradient) return;
    if (is_recomputed(span)) visit(route, span.front().sublayer.input_unit());
    visit(route, span.back().sublayer.output_unit());
    visit(route, span.front().sublayer.input_unit());
  }
}

const Stack::Stage* Stack::stage_before(const Span& span, const Stage& stage) const {
  if (&stage != &span.front()) return std::prev(&stage);
  return &span != &spans_.front() ? &std::prev(&span)->back() : nullptr;
}

void Stack::run(const Span& span, UnitWalk& walk, const DeviceBatch& batch, const Context& context, bool wants_output) {
  for (const auto& [sublayer, input, residual, output, redone, needs_gradient] : span) {
    sublayer.forward_input(walk.forward(sublayer.input_unit(), batch), input.first_rows(batch.tokens), context);
    // The backward pass needs the last matmul's result only if a norm follows it.
    if (!wants_output && !sublayer.ends_with_norm() && &sublayer == &span.back().sublayer) return;
    const Pass pass = walk.forward(sublayer.output_unit(), batch);
    sublayer.forward_output(pass, pass.rows(output), pass.rows(residual), context);
  }
}

void Stack::forward(UnitWalk& walk, const DeviceBatch& batch, Context context) {
  context.self_cache = &self_cache_;
  context.cross_cache = &cross_cache_;
  for (const Span& span : spans_) run(span, walk, batch, context, true);
}

void Stack::backward(UnitWalk& walk, const DeviceBatch& batch, Tensor gradient, Context context) const {
  for (const Span& span : std::views::reverse(spans_)) {
    if (!span.back().needs_gradient) return;
    context.recomputes = is_recomputed(span);
    if (context.recomputes) run(span, walk, batch, context, false);
    for (const Stage& stage : std::views::reverse(span)) {
      if (!stage.needs_gradient) break;
      const Sublayer& sublayer = stage.sublayer;
      sublayer.backward_output(walk.backward(sublayer.output_unit(), batch), gradient, context);
      if (sublayer.input_unit() != sublayer.output_unit()) walk.submit();
      const Pass pass = walk.backward(sublayer.input_unit(), batch);
      const Stage* before = stage_before(span, stage);
      const bool redoes_input = before != nullptr && before->redone;
      if (redoes_input) before->sublayer.redo_output(pass, gradient);
      sublayer.backward_input(pass, gradient, redoes_input ? gradient : pass.rows(stage.input), context);
    }
    walk.submit();
  }
}

}  // namespace weft
