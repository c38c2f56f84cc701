#include "model/model.hpp"

#include "core/activity.hpp"

namespace weft {
namespace {

Declarations begin_declarations(const ModelUse& use) {
  Declarations declared{.workload = {use.dtype, use.limits.tokens, use.limits.sequences, use.limits.length}};
  declared.parameters.add_unit("the embeddings");
  return declared;
}

}  // namespace

Model::Encoder::Encoder(Builder builder, Slot shared_table) : embedding(builder, shared_table) {
  if (builder.stack.final_norm) {
    norm = Norm(builder, "encoder.layer_norm");
    normed = builder.take_own(builder.stack.width);
  }
  if (builder.use.mode == Mode::train)
    gradients = {builder.take_own(builder.stack.width), builder.take_own(builder.stack.width)};
}

// The resident units are declared first, since a stack ends them.
Model::Model(ModelSpec spec, const ModelUse& use, Device& device, Arena& arena)
    : spec_(std::move(spec)),
      device_(device),
      declared_(begin_declarations(use)),
      stage_(device, arena, {use.limits, use.batches_in_flight, spec_.encoder.has_value(), use.beam_rows},
             spec_.decoder.embedding.first_position, spec_.decoder.short_length()),
      embedding_({declared_, spec_.decoder, false, use, arena}),
      head_({declared_, spec_.decoder, false, use, arena, use.mode == Mode::decode ? 1 : 0}, spec_.head,
            embedding_.token_table(), device.info().logits_bytes) {
  if (spec_.encoder) {
    const Builder builder(declared_, *spec_.encoder, true, use, arena);
    encoder_.emplace(builder, spec_.shared_embeddings ? embedding_.token_table() : Slot{});
    encoder_->stack.emplace(builder, nullptr).add_forward_route(forward_route_);
  }
  encoder_units_ = forward_route_.size();
  Builder builder(declared_, spec_.decoder, false, use, arena);
  decoder_.emplace(builder, spec_.encoder ? &*spec_.encoder : nullptr).add_forward_route(forward_route_);
  if (head_.unit() != kRootUnit) forward_route_.push_back(head_.unit());
  decoder_->add_backward_route(backward_route_);
  if (encoder_) encoder_->stack->add_backward_route(backward_route_);
  raise_to(declared_.workload.width, declared_.narrow);
  declared_.workload.has_backward = use.mode == Mode::train;
  declared_.workload.has_encoder = encoder_.has_value();
  if (use.mode != Mode::train) return;
  gradient_ = builder.take(spec_.decoder.width);
  scratch_ = take_scratch(builder, head_.idle_memory());
}

// A window leaves of the causal triangle all but a smaller triangle.
double Model::flops_per_token(int64_t length, double scored_share) const {
  auto products = static_cast<double>(declared_.with_weights);
  products -= (1 - scored_share) * static_cast<double>(spec_.head.width * spec_.decoder.vocabulary.size);
  for (const auto& [window, width] : declared_.by_length) {
    const auto beyond = static_cast<double>(window > 0 ? std::max<int64_t>(length - window, 0) : 0);
    const auto tokens = static_cast<double>(length);
    products += static_cast<double>(width) * (beyond > 0 ? tokens - beyond * beyond / tokens : tokens);
  }
  return 6 * products;
}

void Model::prepare() {
  device_.reserve(workload());
  declared_.positions.fill(device_);
}

Context Model::context() const {
  if (!encoder_) return {scratch_};
  const ConstTensor output = encoder_->norm.present() ? ConstTensor(encoder_->normed) : encoder_->stack->output();
  const int64_t rows = batch_.source.tokens;
  const auto& [first, second] = encoder_->gradients;
  return {scratch_, output.first_rows(rows), {first.first_rows(rows), second.first_rows(rows)}};
}

void Model::run_encoder(UnitWalk& walk, ConstTensor root) {
  Encoder& encoder = *encoder_;
  const Pass pass(device_, batch_.source, root);
  encoder.embedding.forward(pass, pass.rows(encoder.stack->input()));
  encoder.stack->forward(walk, batch_.source, {scratch_});
  if (encoder.norm.present()) encoder.norm.forward(pass, pass.rows(encoder.normed), pass.rows(encoder.stack->output()));
}

void Model::run_decoder(UnitWalk& walk, ConstTensor root) {
  const Pass pass(device_, batch_.target, root);
  embedding_.forward(pass, pass.rows(decoder_->input()));
  decoder_->forward(walk, batch_.target, context());
  if (head_.unit() != kRootUnit) walk.forward(head_.unit(), batch_.target);
}

Pass Model::pass_through(int unit, WeightSource& weights) const {
  return {device_, batch_.target, weights.acquire(unit)};
}

void Model::forward(const MicroBatch& batch, Mode mode, WeightSource& weights, int64_t cached) {
  const activity::InPhase phase(Phase::forward);
  weights.prefetch(kRootUnit);
  UnitWalk walk(device_, table(), forward_route_, weights);
  batch_ = stage_.put(batch, mode, cached);
  const ConstTensor root = weights.acquire(kRootUnit);
  if (encoder_) run_encoder(walk, root);
  run_decoder(walk, root);
}

void Model::backward(const Criterion& criterion, WeightSource& weights, GradientSink& gradients) {
  const activity::InPhase phase(Phase::backward);
  const Tensor gradient = gradient_.first_rows(batch_.target.tokens);
  const Context shared = context();
  UnitWalk walk(device_, table(), backward_route_, weights, &gradients);

  const auto open = [&](int unit) {
    Pass pass = pass_through(unit, weights);
    pass.gradients = gradients.open(unit);
    table().units()[unit].clear(device_, pass.gradients, !batch_.target.targets.empty());
    return pass;
  };
  const Pass root = open(kRootUnit);
  head_.loss(root, head_.unit() == kRootUnit ? root : open(head_.unit()), gradient, hidden(), criterion);
  if (head_.unit() != kRootUnit) gradients.submit(head_.unit());
  decoder_->backward(walk, batch_.target, gradient, shared);
  embedding_.backward(root, gradient);
  if (encoder_) encoder_backward(walk, {device_, batch_.source, root.weights, root.gradients});
  gradients.submit(kRootUnit);
}

void Model::encoder_backward(UnitWalk& walk, const Pass& root) const {
  const Encoder& encoder = *encoder_;
  const Tensor gradient = root.rows(encoder.gradients.front());
  if (encoder.norm.present()) encoder.norm.backward(root, gradient, gradient, root.rows(encoder.stack->output()));
  encoder.stack->backward(walk, batch_.source, gradient, {scratch_});
  encoder.embedding.backward(root, gradient);
}

void Model::score(const Criterion& criterion, WeightSource& weights) {
  const Pass root = pass_through(kRootUnit, weights);
  head_.loss(root, pass_through(head_.unit(), weights), {}, hidden(), criterion);
}

ConstTensor Model::last_logits(WeightSource& weights) {
  const Pass root = pass_through(kRootUnit, weights);
  const Pass table = pass_through(head_.unit(), weights);
  return root.batch.tokens > 0 ? head_.last_logits(root, table, hidden()) : ConstTensor{};
}

void Model::encode(const MicroBatch& batch, WeightSource& weights) {
  const activity::InPhase phase(Phase::forward);
  weights.prefetch(kRootUnit);
  UnitWalk walk(device_, table(), std::span(forward_route_).first(encoder_units_), weights);
  batch_ = stage_.put(batch, Mode::decode);
  run_encoder(walk, weights.acquire(kRootUnit));
}

void Model::decode(TopTokens top, const BeamStep& step, float temperature, WeightSource& weights) {
  const activity::InPhase phase(Phase::forward);
  UnitWalk walk(device_, table(), std::span(forward_route_).subspan(encoder_units_), weights);
  batch_.target = stage_.put(step);
  const Pass root = pass_through(kRootUnit, weights);
  run_decoder(walk, root.weights);
  head_.top_tokens(root, pass_through(head_.unit(), weights), top, hidden(), temperature);
}

std::vector<Parameter> parameters_of(const ModelSpec& spec) {
  const std::unique_ptr<Device> device = open_cpu_device(1);
  Arena counter;
  return Model(spec, {.mode = Mode::evaluate, .limits = {1, 1, 1}}, *device, counter).table().parameters();
}

}  // namespace weft
