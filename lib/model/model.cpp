#include "model/model.hpp"

#include <set>

#include "core/activity.hpp"

namespace weft {
namespace {

// A window leaves of the causal triangle all but a smaller triangle.
double flops_of(const Work& work, int64_t length, double scored_share) {
  auto products = static_cast<double>(work.with_weights) - (1 - scored_share) * static_cast<double>(work.in_head);
  for (const auto& [window, width] : work.by_length) {
    const auto beyond = static_cast<double>(window > 0 ? std::max<int64_t>(length - window, 0) : 0);
    const auto tokens = static_cast<double>(length);
    products += static_cast<double>(width) * (beyond > 0 ? tokens - beyond * beyond / tokens : tokens);
  }
  return 2 * products;
}

std::vector<Parameter> parameters_in(const ModelSpec& spec, const ParameterTable& (Model::*table)() const) {
  const std::unique_ptr<Device> device = open_cpu_device(1);
  Arena counter;
  return (Model(spec, {.mode = Mode::evaluate, .limits = {1, 1, 1}}, *device, counter).*table)().parameters();
}

}  // namespace

Model::Encoder::Encoder(const Builder& fresh, Slot shared_table) : embedding(fresh, shared_table) {
  Builder builder = fresh;  // so that the stack does not recycle what the norm takes
  const size_t trained_before = builder.declared.parameters.trained_so_far();
  if (builder.stack.final_norm) {
    norm = Norm(builder, "encoder.layer_norm");
    normed = builder.take_own(builder.stack.width);
  }
  const bool trains_norm = builder.declared.parameters.trained_so_far() > trained_before;
  is_trained =
      stack.emplace(fresh, nullptr, Stack::TrainedInputs{embedding.is_trained()}).needs_gradient() || trains_norm;
  if (builder.use.mode == Mode::train && is_trained)
    gradients = {builder.take_own(builder.stack.width), builder.take_own(builder.stack.width)};
}

// The resident units are declared first, since a stack ends them.
Model::Model(ModelSpec spec, const ModelUse& use, Device& device, Arena& arena)
    : spec_(std::move(spec)),
      device_(device),
      declared_{.parameters = ModelParameters(spec_.tuning), .workload = use.workload()},
      stage_(device, arena, {use.limits, use.batches_in_flight, spec_.encoder.has_value(), use.beam_rows, use.rows()},
             spec_.decoder.embedding.first_position, spec_.decoder.short_length()),
      embedding_({declared_, spec_.decoder, false, use, arena}),
      head_({declared_, spec_.decoder, false, use, arena, use.mode == Mode::decode ? 1 : 0}, spec_.head,
            embedding_.token_table(), device.info()) {
  if (spec_.encoder) {
    const Builder builder(declared_, *spec_.encoder, true, use, arena);
    encoder_.emplace(builder, spec_.shared_embeddings ? embedding_.token_table() : Slot{});
    encoder_->stack->add_forward_route(forward_route_);
  }
  encoder_units_ = forward_route_.size();
  Builder builder(declared_, spec_.decoder, false, use, arena);
  const Stack::TrainedInputs trained{embedding_.is_trained(), encoder_ && encoder_->is_trained};
  decoder_.emplace(builder, spec_.encoder ? &*spec_.encoder : nullptr, trained).add_forward_route(forward_route_);
  if (!decoder_->needs_gradient()) head_.stop_gradient();
  if (spec_.decoder.experts() > 0) expert_usage_ = std::make_unique<ExpertUsage>(spec_.decoder, device, arena);
  if (use.expert_parts > 1) expert_dispatch_ = std::make_unique<ExpertDispatch>(builder, device);
  declared_.parameters.finish();
  AdapterScratch& adapters = declared_.adapters;
  if (adapters.width > 0) adapters.wide = builder.take_own(adapters.width);
  if (adapters.ranks > 0) adapters.low_rank = builder.take_own(adapters.ranks);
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

double Model::flops_per_token(int64_t length, double scored_share) const {
  return flops_of(declared_.forward, length, scored_share) + flops_of(declared_.backward, length, scored_share);
}

double Model::forward_flops_per_token(int64_t length, double scored_share) const {
  return flops_of(declared_.forward, length, scored_share);
}

int64_t Model::frozen_elements_visited(bool only_in_parts) const {
  int64_t elements = 0;
  for (const std::vector<int>& route : {forward_route_, backward_route_}) {
    for (const int unit : std::set(route.begin(), route.end())) {
      const int part = declared_.parameters.units()[unit].frozen;
      if (part < frozen_table().resident_units()) continue;
      const Unit& frozen = frozen_table().units()[part];
      if (!only_in_parts || frozen.parts > 1) elements += frozen.size;
    }
  }
  return elements;
}

void Model::prepare() {
  device_.reserve(workload());
  declared_.positions.fill(device_);
}

Context Model::context() const {
  if (!encoder_)
    return {.scratch = scratch_, .expert_usage = expert_usage_.get(), .expert_dispatch = expert_dispatch_.get()};
  const ConstTensor output = encoder_->norm.present() ? ConstTensor(encoder_->normed) : encoder_->stack->output();
  const int64_t rows = batch_.source.tokens;
  const auto& [first, second] = encoder_->gradients;
  return {scratch_, &batch_.source, output.first_rows(rows), {first.first_rows(rows), second.first_rows(rows)}};
}

void Model::run_encoder(UnitWalk& walk, const UnitWeights& root) {
  Encoder& encoder = *encoder_;
  const Pass pass(device_, batch_.source, root);
  encoder.embedding.forward(pass, pass.rows(encoder.stack->input()));
  encoder.stack->forward(walk, batch_.source, {scratch_});
  if (encoder.norm.present()) encoder.norm.forward(pass, pass.rows(encoder.normed), pass.rows(encoder.stack->output()));
}

void Model::run_decoder(UnitWalk& walk, const UnitWeights& root) {
  const Pass pass(device_, batch_.target, root);
  embedding_.forward(pass, pass.rows(decoder_->input()));
  decoder_->forward(walk, batch_.target, context());
  if (head_.unit() != kRootUnit) walk.forward(head_.unit(), batch_.target);
}

Pass Model::pass_through(int unit, WeightSource& weights) const {
  return {device_, batch_.target, units_from(weights).acquire(unit)};
}

void Model::forward(const MicroBatch& batch, Mode mode, WeightSource& weights, int64_t cached) {
  const activity::InPhase phase(Phase::forward);
  units_from(weights).prefetch(kRootUnit);
  UnitWalk walk(device_, units_from(weights), forward_route_);
  batch_ = stage_.put(batch, mode, cached, context_group());
  const UnitWeights root = units_from(weights).acquire(kRootUnit);
  if (encoder_) run_encoder(walk, root);
  run_decoder(walk, root);
}

void Model::backward(const Criterion& criterion, WeightSource& weights, GradientSink& gradients) {
  const activity::InPhase phase(Phase::backward);
  const Tensor gradient = gradient_.first_rows(batch_.target.tokens);
  const Context shared = context();
  UnitWalk walk(device_, units_from(weights), backward_route_, &gradients);
  if (expert_usage_)
    expert_usage_->finish(batch_.target, declared_.exchanges.context, criterion.experts, criterion.gradient_scale);

  const bool reaches_all = !batch_.target.targets.empty() && batch_.target.reaches_all_weights();
  const auto open = [&](int unit) {
    Pass pass = pass_through(unit, weights);
    pass.gradients = units_from(weights).open(unit, gradients, device_, reaches_all);
    return pass;
  };
  const Pass root = open(kRootUnit);
  head_.loss(root, head_.unit() == kRootUnit ? root : open(head_.unit()), gradient, hidden(), criterion);
  if (head_.unit() != kRootUnit) units_from(weights).submit(head_.unit(), gradients);
  decoder_->backward(walk, batch_.target, gradient, shared);
  embedding_.backward(root, gradient);
  if (encoder_ && encoder_->is_trained) encoder_backward(walk, {device_, batch_.source, root.weights, root.gradients});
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
  if (expert_usage_) expert_usage_->finish(batch_.target, declared_.exchanges.context, criterion.experts, std::nullopt);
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
  units_from(weights).prefetch(kRootUnit);
  UnitWalk walk(device_, units_from(weights), std::span(forward_route_).first(encoder_units_));
  batch_ = stage_.put(batch, Mode::decode);
  run_encoder(walk, units_from(weights).acquire(kRootUnit));
}

void Model::decode(TopTokens top, const BeamStep& step, float temperature, WeightSource& weights) {
  const activity::InPhase phase(Phase::forward);
  UnitWalk walk(device_, units_from(weights), std::span(forward_route_).subspan(encoder_units_));
  batch_.target = stage_.put(step);
  const Pass root = pass_through(kRootUnit, weights);
  run_decoder(walk, root.weights);
  head_.top_tokens(root, pass_through(head_.unit(), weights), top, hidden(), temperature);
}

std::vector<Parameter> parameters_of(const ModelSpec& spec) {
  return parameters_in(spec, &Model::table);
}

std::vector<Parameter> frozen_parameters_of(const ModelSpec& spec) {
  return parameters_in(spec, &Model::frozen_table);
}

}  // namespace weft
