#include "model/model.hpp"

#include "core/activity.hpp"

namespace weft {

Model::Encoder::Encoder(const ModelConfig& config, const ModelUse& use, ParameterLayout& layout, Arena& arena,
                        Slot decoder_table)
    : embedding({config, true}, layout, {arena, use.dtype, use.limits.tokens}, use.limits.length,
                config.shared_embeddings ? decoder_table : Slot{}) {
  const TokenBuffers buffers{arena, use.dtype, use.limits.tokens};
  const int64_t width = config.encoder->width;
  if (config.encoder->final_norm) {
    norm = Norm(config, layout, "encoder.layer_norm", width);
    norm_stats = buffers.take_stats(2);
    normed = buffers.take(width);
  }
  if (use.mode == Mode::train) gradient = buffers.take(width);
  stack.emplace(Side{config, true}, use, layout, arena);
}

Model::Model(ModelConfig config, const ModelUse& use, Device& device, Arena& arena)
    : config_(std::move(config)),
      use_(use),
      device_(device),
      layout_(layout_with_root()),
      stage_(device, arena, {use.limits, use.batches_in_flight, config_.encoder.has_value(), use.beam_rows},
             config_.first_position()),
      embedding_({config_}, layout_, {arena, use.dtype, use.limits.tokens}, use.limits.length),
      head_(config_, layout_, {arena, use.dtype, use.mode == Mode::decode ? 1 : use.limits.tokens},
            embedding_.token_table(), device.info().logits_bytes) {
  if (config_.encoder) encoder_.emplace(config_, use, layout_, arena, embedding_.token_table());
  decoder_.emplace(Side{config_}, use, layout_, arena);
  if (use.mode == Mode::train) {
    const TokenBuffers buffers{arena, use.dtype, use.limits.tokens};
    gradient_ = buffers.take(config_.width);
    scratch_ = Sublayer::take_scratch(config_, buffers);
  }

  if (encoder_) encoder_->stack->add_forward_route(forward_route_);
  encoder_units_ = forward_route_.size();
  decoder_->add_forward_route(forward_route_);
  decoder_->add_backward_route(backward_route_);
  if (encoder_) encoder_->stack->add_backward_route(backward_route_);
}

ParameterLayout Model::layout_with_root() {
  ParameterLayout layout;
  layout.add_unit("the embeddings");
  return layout;
}

// Of two sides, the wider one gives the heads, and the one with the larger heads their size.
Workload Model::workload() const {
  const StackConfig& other = config_.encoder ? *config_.encoder : config_;
  const StackConfig& wider = other.query_width() > config_.query_width() ? other : config_;
  return {.dtype = use_.dtype,
          .tokens = use_.limits.tokens,
          .sequences = use_.limits.sequences,
          .length = use_.limits.length,
          .width = std::max(wider.width, wider.query_width()),
          .ffn_width = std::max({(config_.gated ? 2 : 1) * config_.ffn_width, other.ffn_width, config_.input_width,
                                 config_.output_width}),
          .heads = wider.heads,
          .kv_heads = wider.kv_heads,
          .head_dim = std::max(config_.head_dim, other.head_dim),
          .vocab_size = config_.vocabulary.size,
          .logits_rows = head_.chunk_rows(),
          .attention_dropout = use_.mode == Mode::train && config_.dropout.attention > 0};
}

void Model::prepare() {
  device_.reserve(workload());
  embedding_.prepare(device_);
  if (encoder_) encoder_->embedding.prepare(device_);
}

Sublayer::Context Model::decoder_context() const {
  Sublayer::Context context{.rotations = embedding_.rotations()};
  if (!encoder_) return context;
  const ConstTensor output = encoder_->norm.present() ? ConstTensor(encoder_->normed) : encoder_->stack->output();
  context.source = output.first_rows(batch_.source.tokens);
  context.source_gradient = encoder_->gradient.first_rows(batch_.source.tokens);
  return context;
}

void Model::run_encoder(UnitWalk& walk, ConstTensor root) {
  Encoder& encoder = *encoder_;
  const Pass pass{device_, batch_.source, root};
  const bool has_work = pass.batch.tokens > 0;
  if (has_work) encoder.embedding.forward(pass, pass.rows(encoder.stack->input()));
  encoder.stack->forward({device_, batch_.source, walk});
  if (has_work && encoder.norm.present()) {
    encoder.norm.forward(pass, pass.rows(encoder.normed), encoder.norm_stats, pass.rows(encoder.stack->output()));
  }
}

void Model::run_decoder(UnitWalk& walk, ConstTensor root) {
  const Pass pass{device_, batch_.target, root};
  if (pass.batch.tokens > 0) embedding_.forward(pass, pass.rows(decoder_->input()));
  decoder_->forward({device_, batch_.target, walk, decoder_context()});
}

void Model::forward(const MicroBatch& batch, Mode mode, WeightSource& weights, int64_t cached) {
  const activity::InPhase phase(Phase::forward);
  weights.prefetch(kRootUnit);
  UnitWalk walk(layout_, forward_route_, weights);
  batch_ = stage_.put(batch, mode, cached);
  const ConstTensor root = weights.acquire(kRootUnit);
  if (encoder_) run_encoder(walk, root);
  run_decoder(walk, root);
}

void Model::backward(const Criterion& criterion, WeightSource& weights, GradientSink& gradients) {
  const activity::InPhase phase(Phase::backward);
  const bool has_work = batch_.target.tokens > 0;
  const Tensor gradient = gradient_.first_rows(batch_.target.tokens);
  const Sublayer::Context context = decoder_context();
  UnitWalk walk(layout_, backward_route_, weights, &gradients);

  const Pass root{device_, batch_.target, weights.acquire(kRootUnit), gradients.open(kRootUnit)};
  layout_.units()[kRootUnit].clear(device_, root.gradients, has_work);
  if (has_work) head_.backward(root, gradient, hidden(), criterion);
  if (has_work && encoder_) device_.zero(context.source_gradient.flat({0, context.source_gradient.size()}));
  decoder_->backward({device_, batch_.target, walk, context}, gradient, scratch_);
  if (has_work) embedding_.backward(root, gradient);
  if (encoder_) encoder_backward(walk, root.weights, root.gradients);
  gradients.submit(kRootUnit);
}

void Model::encoder_backward(UnitWalk& walk, ConstTensor root, const UnitGradient& root_gradients) {
  Encoder& encoder = *encoder_;
  const Pass pass{device_, batch_.source, root, root_gradients};
  const bool has_work = pass.batch.tokens > 0;
  const Tensor gradient = pass.rows(encoder.gradient);
  if (has_work && encoder.norm.present()) {
    encoder.norm.backward(pass, gradient, gradient, pass.rows(encoder.stack->output()), encoder.norm_stats);
  }
  encoder.stack->backward({device_, batch_.source, walk}, gradient, scratch_);
  if (has_work) encoder.embedding.backward(pass, gradient);
}

void Model::score(const Criterion& criterion, WeightSource& weights) {
  const Pass root{device_, batch_.target, weights.acquire(kRootUnit)};
  if (root.batch.tokens > 0) head_.score(root, hidden(), criterion);
}

ConstTensor Model::last_logits(WeightSource& weights) {
  const Pass root{device_, batch_.target, weights.acquire(kRootUnit)};
  return root.batch.tokens > 0 ? head_.last_logits(root, hidden()) : ConstTensor{};
}

void Model::encode(const MicroBatch& batch, WeightSource& weights) {
  const activity::InPhase phase(Phase::forward);
  weights.prefetch(kRootUnit);
  UnitWalk walk(layout_, std::span(forward_route_).first(encoder_units_), weights);
  batch_ = stage_.put(batch, Mode::decode);
  run_encoder(walk, weights.acquire(kRootUnit));
}

void Model::decode(TopTokens top, const BeamStep& step, float temperature, WeightSource& weights) {
  const activity::InPhase phase(Phase::forward);
  UnitWalk walk(layout_, std::span(forward_route_).subspan(encoder_units_), weights);
  batch_.target = stage_.put(step);
  const Pass root{device_, batch_.target, weights.acquire(kRootUnit)};
  run_decoder(walk, root.weights);
  if (root.batch.tokens > 0) head_.top_tokens(root, top, hidden(), temperature);
}

}  // namespace weft
