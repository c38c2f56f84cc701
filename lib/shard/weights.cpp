#include "shard/weights.hpp"

#include "core/activity.hpp"
#include "shard/offload.hpp"
#include "shard/part_traffic.hpp"

namespace weft {

ShardedWeights::ShardedWeights(const Slicing& slicing, DType dtype, WeightOptions options, const Backend& backend,
                               Arena& arena)
    : slicing_(slicing), backend_(backend) {
  const Tensor working = take_streamed(arena, backend, Use::weights, dtype, slicing.local_size());
  master_ =
      dtype == options.master ? working : take_state(arena, backend, Use::weights, options.master, working.size());
  if (dtype != options.master) working_copy_ = working;
  if (slicing.group_size() == 1 && !backend.offloads()) return;
  const auto room = [&](int unit) {
    if (!needs_buffer(unit)) return int64_t{0};
    return std::max(slicing.part(unit).size(), backend.offloads() ? upload_range(unit).end : 0);
  };
  for (int place = 0; place < (options.keep_gathered ? slicing.units() : slicing.places(2)); ++place) {
    const int64_t size = options.keep_gathered ? room(place) : slicing.place_size(place, room);
    places_.push_back({arena.take(Use::gathered, dtype, 1, size)});
  }
}

void ShardedWeights::changed() {
  for (Gathered& place : places_) place.unit = -1;
}

void ShardedWeights::master_changed() {
  if (!working_copy_.empty()) backend_.state_device().copy(working_copy_, master_);
  changed();
}

Tensor ShardedWeights::own_slice(int unit) const {
  return (working_copy_.empty() ? master_ : working_copy_).flat(slicing_.local(unit));
}

// In the unit's buffer. A slice need not lie in its owner's part, and then it comes after that.
Range ShardedWeights::upload_range(int unit) const {
  const Range slice = slicing_.slice(unit);
  if (slicing_.parts(unit) == 1) return slice;
  const int64_t begin = slicing_.holders(unit) > 1 ? slicing_.part(unit).size() : 0;
  return {begin, begin + slice.size()};
}

ShardedWeights::Gathered& ShardedWeights::place_of(int unit) {
  const int blocks = slicing_.resident_units();
  if (unit < blocks || std::ssize(places_) == slicing_.units()) return places_[unit];
  Gathered& first = places_[blocks];
  Gathered& second = places_[blocks + 1];
  if (first.unit == unit || second.unit == unit) return first.unit == unit ? first : second;
  return first.unit == acquired_ ? second : first;
}

void ShardedWeights::prefetch(int unit) {
  if (!needs_buffer(unit)) return;
  Gathered& place = place_of(unit);
  if (place.unit == unit) return;
  const activity::InPhase phase(Phase::gather);
  place.unit = unit;
  Collectives& collectives = *backend_.collectives;
  Tensor slice = own_slice(place.unit);
  if (backend_.offloads()) {
    collectives.wait(place.ticket);  // of a gather that was never acquired
    const Tensor in_place = place.buffer.flat(upload_range(unit));
    place.upload = backend_.weight_copies->upload(in_place, slice);
    if (slicing_.holders(unit) == 1) return;
    collectives.follow(*backend_.weight_copies, std::exchange(place.upload, 0));
    slice = in_place;
  }
  const Tensor part = place.buffer.flat({0, slicing_.part(unit).size()});
  place.ticket = slicing_.parts(unit) > 1 ? gather_part(collectives, slicing_, unit, part, slice)
                                          : collectives.all_gather(part, slice);
}

ConstTensor ShardedWeights::acquire(int unit) {
  if (!needs_buffer(unit)) return own_slice(unit);
  prefetch(unit);
  if (unit >= slicing_.resident_units()) acquired_ = unit;
  const activity::InPhase phase(Phase::gather);
  Gathered& place = place_of(unit);
  backend_.collectives->wait(std::exchange(place.ticket, {}));
  if (place.upload != 0) backend_.weight_copies->wait(std::exchange(place.upload, 0));
  return place.buffer;
}

}  // namespace weft
