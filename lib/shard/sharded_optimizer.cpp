#include "shard/sharded_optimizer.hpp"

#include <algorithm>

#include "shard/offload.hpp"

namespace weft {
namespace {

void check_scales(const OptimizerOptions& options, const std::vector<Parameter>& parameters) {
  for (const auto& scale : options.lr_scales) {
    const ParameterGroup group = scale.first;
    if (std::ranges::any_of(parameters, [&](const Parameter& each) { return !each.frozen && group_of(each) == group; }))
      continue;
    throw InputError("--lr-scale names {}, of which this run trains nothing{}. Leave that group out.",
                     parameter_group_names().of(group),
                     group == ParameterGroup::head ? " (a tied head is among the embeddings)" : "");
  }
}

}  // namespace

ParameterGroup group_of(const Parameter& parameter) {
  if (parameter.shape.size() == 1) return ParameterGroup::vectors;
  switch (parameter.role) {
    case Role::token_table:
    case Role::position_table:
    case Role::projection:
      return ParameterGroup::embeddings;
    case Role::head:
      return ParameterGroup::head;
    default:
      return ParameterGroup::blocks;
  }
}

ShardedOptimizer::ShardedOptimizer(OptimizerOptions options, ShardedModel& model, const ShardedGradients& gradients,
                                   const Backend& backend, Arena& arena)
    : options_(std::move(options)), model_(model), gradients_(gradients), device_(backend.state_device()) {
  check_scales(options_, model.parameters());
  const Tensor weights = model.weights.master();
  for (const char* name : kOptimizerStateNames)
    state_.push_back({name, take_state(arena, backend, Use::optimizer, weights.dtype, weights.size())});
  list_adam_ranges();

  std::vector<const Parameter*> matrices;
  for (const Parameter& parameter : model.parameters()) {
    if (is_for_muon(parameter)) matrices.push_back(&parameter);
  }
  if (!matrices.empty()) {
    muon_.emplace(std::move(matrices), model.slicing, backend, arena);
  } else if (options_.is_muon()) {
    throw InputError("--optimizer muon is for the blocks' matrices, which are all frozen. Use --optimizer cpu_adam.");
  }
}

bool ShardedOptimizer::is_for_muon(const Parameter& parameter) const {
  return options_.is_muon() && !parameter.frozen && group_of(parameter) == ParameterGroup::blocks;
}

// Neighbours are joined across their padding, which a step leaves zero.
void ShardedOptimizer::list_adam_ranges() {
  // They come in the order of the parameters, in which an encoder's embeddings follow an untied head.
  std::vector<Piece> pieces = model_.slicing.pieces();
  std::ranges::sort(pieces, {}, [](const Piece& piece) { return piece.local.begin; });
  bool may_join = false;
  for (const Piece& piece : pieces) {
    const Parameter& parameter = model_.parameters()[piece.parameter];
    if (parameter.frozen || is_for_muon(parameter)) {
      may_join = false;
      continue;
    }
    const GroupRates rates = GroupRates::of(options_, group_of(parameter));
    if (may_join && adam_ranges_.back().rates == rates) {
      adam_ranges_.back().local.end = piece.local.end;
    } else {
      adam_ranges_.push_back({piece.local, rates, &parameter, piece.first});
    }
    may_join = model_.weights.master().dtype == DType::f32;
  }
}

void ShardedOptimizer::reset() {
  for (const Array& array : state_) device_.zero(array.values);
}

std::vector<Range> ShardedOptimizer::stepped(StateChecksums::Array array) const {
  std::vector<Range> ranges(adam_ranges_.size());
  std::ranges::transform(adam_ranges_, ranges.begin(), &AdamRange::local);
  if (array == StateChecksums::second_moment) return ranges;
  for (const Piece& piece : model_.slicing.pieces()) {
    if (is_for_muon(model_.parameters()[piece.parameter])) ranges.push_back(piece.local);
  }
  return ranges;
}

void ShardedOptimizer::step(const OptimizerStep& update, Tensor checksums) {
  const TrainedArrays arrays{model_.weights.master(), model_.weights.working_copy(), state_[0].values, state_[1].values,
                             checksums};
  for (const AdamRange& whole : adam_ranges_) {
    AdamStep settings = adam_step(options_, update, whole.rates);
    const RoundingKey key = rounding_key(*whole.parameter, update.number).from(whole.first);
    gradients_.for_each_range(whole.local, [&](Range range, ConstTensor gradient) {
      settings.rounding = key.from(range.begin - whole.local.begin);
      settings.checksums = {checksums, range.begin};
      device_.adam({arrays.weights.flat(range), arrays.first_moment.flat(range), arrays.second_moment.flat(range),
                    arrays.working(range)},
                   gradient, settings);
    });
  }
  if (muon_) muon_->step(options_, update, arrays, gradients_);
  model_.weights.changed();
}

}  // namespace weft
