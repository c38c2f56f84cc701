#include "model/model.hpp"

#include <array>
#include <ranges>

#include "core/activity.hpp"

namespace weft {

Model::Model(ModelConfig config, const ModelUse& use, Device& device, Arena& arena)
    : config_(std::move(config)),
      use_(use),
      device_(device),
      layout_(layout_with_root()),
      stage_(device, arena, use.limits, use.batches_in_flight),
      embedding_(config_, layout_, {arena, use.dtype, use.limits.tokens}, use.limits.length),
      head_(config_, layout_, {arena, use.dtype, use.mode == Mode::decode ? 1 : use.limits.tokens},
            embedding_.token_table(), device.info().logits_bytes) {
  const TokenBuffers buffers{arena, use.dtype, use.limits.tokens};
  for (int64_t layer = 0; layer < config_.layers; ++layer) add_block(buffers);
  if (use.mode == Mode::train) {
    gradient_ = buffers.take(config_.width);
    scratch_ = Sublayer::take_scratch(config_, buffers);
  }
}

ParameterLayout Model::layout_with_root() {
  ParameterLayout layout;
  layout.add_unit("the embeddings");
  return layout;
}

void Model::add_block(const TokenBuffers& buffers) {
  constexpr std::array kinds{Sublayer::Kind::self_attention, Sublayer::Kind::feed_forward};
  const std::string name = fmt::format("decoder.layers.{}", blocks_.size());
  const bool trains = use_.mode == Mode::train;
  const bool own_buffers = blocks_.empty() || (trains && !use_.recompute);
  Block block{layout_.add_unit(name)};
  Tensor stream = blocks_.empty() ? buffers.take(config_.width) : blocks_.back().steps.back().output;
  for (size_t i = 0; i < kinds.size(); ++i) {
    const Sublayer sublayer(config_, layout_, kinds[i], name, static_cast<int>(blocks_.size() * kinds.size() + i));
    Step step{sublayer, own_buffers ? sublayer.take_saved(buffers) : blocks_[0].steps[i].saved, stream};
    if (i + 1 < kinds.size()) {
      step.output = own_buffers ? buffers.take(config_.width) : blocks_[0].steps[i].output;
    } else {
      step.output = trains ? buffers.take(config_.width) : block.steps[0].input;
    }
    if (use_.mode == Mode::decode && kinds[i] == Sublayer::Kind::self_attention) {
      step.saved.cache = buffers.arena.take(Use::activations, use_.dtype, use_.limits.length, 2 * config_.width);
    }
    stream = step.output;
    block.steps.push_back(step);
  }
  blocks_.push_back(std::move(block));
}

Workload Model::workload() const {
  return {.dtype = use_.dtype,
          .tokens = use_.limits.tokens,
          .sequences = use_.limits.sequences,
          .length = use_.limits.length,
          .width = config_.width,
          .ffn_width = std::max({config_.ffn_width, config_.input_width, config_.output_width}),
          .heads = config_.heads,
          .kv_heads = config_.heads,
          .vocab_size = config_.vocabulary.size,
          .logits_rows = head_.chunk_rows(),
          .attention_dropout = use_.mode == Mode::train && config_.dropout.attention > 0};
}

void Model::prepare() {
  device_.reserve(workload());
  embedding_.prepare(device_);
}

// The next unit's gather runs behind this block's compute.
ConstTensor Model::enter(const Block& block, int next_unit, WeightSource& weights) const {
  activity::set_detail(layout_.units()[block.unit].name);
  const ConstTensor unit = weights.acquire(block.unit);
  if (next_unit < std::ssize(layout_.units())) weights.prefetch(next_unit);
  return unit;
}

void Model::run_forward(const Block& block, const Pass& pass) const {
  for (const Step& step : block.steps) {
    step.sublayer.forward(pass, pass.rows(step.output), pass.rows(step.input), step.saved);
  }
}

void Model::forward(const MicroBatch& batch, Mode mode, WeightSource& weights, int64_t cached) {
  const activity::InPhase phase(Phase::forward);
  weights.prefetch(kRootUnit);
  weights.prefetch(blocks_.front().unit);
  batch_ = stage_.put(batch, mode, config_.first_position(), cached);
  const bool has_work = batch_.tokens > 0;

  const Pass root{device_, batch_, weights.acquire(kRootUnit)};
  if (has_work) embedding_.forward(root, root.rows(blocks_.front().steps.front().input));
  for (const Block& block : blocks_) {
    const Pass pass{device_, batch_, enter(block, block.unit + 1, weights)};
    if (has_work) run_forward(block, pass);
  }
  activity::set_detail("");
}

void Model::backward(const Criterion& criterion, WeightSource& weights, GradientSink& gradients) {
  const activity::InPhase phase(Phase::backward);
  const bool has_work = batch_.tokens > 0;
  const Tensor gradient = gradient_.first_rows(batch_.tokens);

  const Pass root{device_, batch_, weights.acquire(kRootUnit), gradients.open(kRootUnit)};
  if (has_work) head_.backward(root, gradient, hidden(), criterion);
  for (auto block = blocks_.rbegin(); block != blocks_.rend(); ++block) {
    const Pass pass{device_, batch_, enter(*block, block->unit - 1, weights), gradients.open(block->unit)};
    if (has_work) {
      if (use_.recompute && block != blocks_.rbegin()) run_forward(*block, pass);
      for (const Step& step : std::views::reverse(block->steps)) {
        step.sublayer.backward(pass, gradient, pass.rows(step.input), step.saved, scratch_);
      }
    }
    gradients.submit(block->unit);
  }
  activity::set_detail("");
  if (has_work) embedding_.backward(root, gradient);
  gradients.submit(kRootUnit);
}

void Model::score(const Criterion& criterion, WeightSource& weights) {
  const Pass root{device_, batch_, weights.acquire(kRootUnit)};
  if (batch_.tokens > 0) head_.score(root, hidden(), criterion);
}

ConstTensor Model::last_logits(WeightSource& weights) {
  const Pass root{device_, batch_, weights.acquire(kRootUnit)};
  return batch_.tokens > 0 ? head_.last_logits(root, hidden()) : ConstTensor{};
}

}  // namespace weft
