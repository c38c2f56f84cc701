#include "shard/weights.hpp"

#include "core/activity.hpp"

namespace weft {

ShardedWeights::ShardedWeights(const Slicing& slicing, DType dtype, bool keep_all, const Backend& backend, Arena& arena)
    : slicing_(slicing), backend_(backend), master_(arena.take(Use::weights, DType::f32, 1, slicing.local_size())) {
  if (dtype != DType::f32) working_copy_ = arena.take(Use::weights, dtype, 1, slicing.local_size());
  if (slicing.group_size() == 1) return;
  for (int place = 0; place < (keep_all ? slicing.units() : std::min(slicing.units(), 3)); ++place) {
    const int64_t size = place == kRootUnit || keep_all ? slicing.padded_size(place) : slicing.largest_block();
    places_.push_back({arena.take(Use::gathered, dtype, 1, size)});
  }
}

void ShardedWeights::changed() {
  for (Gathered& place : places_) place.unit = -1;
}

void ShardedWeights::master_changed() {
  if (!working_copy_.empty()) backend_.device->copy(working_copy_, master_);
  changed();
}

ConstTensor ShardedWeights::own_slice(int unit) const {
  return (working_copy_.empty() ? master_ : working_copy_).flat(slicing_.local(unit));
}

ShardedWeights::Gathered& ShardedWeights::place_of(int unit) {
  return places_[unit == kRootUnit ? 0 : 1 + (unit - 1) % (places_.size() - 1)];
}

void ShardedWeights::prefetch(int unit) {
  if (places_.empty()) return;
  Gathered& place = place_of(unit);
  if (place.unit == unit) return;
  const activity::InPhase phase(Phase::gather);
  place.unit = unit;
  place.ticket = backend_.collectives->all_gather(place.buffer.flat({0, slicing_.padded_size(unit)}), own_slice(unit));
}

ConstTensor ShardedWeights::acquire(int unit) {
  if (places_.empty()) return own_slice(unit);
  prefetch(unit);
  const activity::InPhase phase(Phase::gather);
  Gathered& place = place_of(unit);
  backend_.collectives->wait(std::exchange(place.ticket, {}));
  return place.buffer;
}

}  // namespace weft
