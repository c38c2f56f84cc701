#include "shard/gradients.hpp"

#include "core/activity.hpp"
#include "shard/part_traffic.hpp"

namespace weft {

// A buffer that is sent as it is stays in use while the next block is computed, so the blocks then need two.
ShardedGradients::ShardedGradients(const Slicing& slicing, GradientOptions options, const Backend& backend,
                                   Arena& arena)
    : slicing_(slicing),
      backend_(backend),
      sum_(slicing, options.sum, backend, arena),
      reduce_once_(options.reduce_once && slicing.group_size() > 1) {
  const bool shared = slicing.group_size() > 1;
  if (!shared && options.sum == DType::f32) return;
  const bool narrows = shared && options.wire != DType::f32;
  const int places = reduce_once_ ? slicing.units() : slicing.places(shared && !narrows ? 2 : 1);
  const auto computed = [&](int unit) { return sums_in_place(unit) ? 0 : slicing.part(unit).size(); };
  for (int place = 0; place < places; ++place) {
    const int64_t size = reduce_once_ ? computed(place) : slicing.place_size(place, computed);
    buffers_.push_back(arena.take(Use::gathered, DType::f32, 1, size));
  }
  const auto sent = [&](int unit) { return slicing.holders(unit) > 1 ? slicing.part(unit).size() : 0; };
  for (int place = 0; (narrows || (shared && fixed_point())) && place < slicing.places(2); ++place)
    wire_buffers_.push_back(arena.take(Use::gathered, options.wire, 1, slicing.place_size(place, sent)));

  const auto largest_scattered = [&](const Slicing::SizeOfUnit& rows) {
    return slicing.place_size(slicing.resident_units(), [&](int unit) {
      return is_scattered(unit) ? rows(unit) * slicing.slice(unit).size() : 0;
    });
  };
  terms_ =
      arena.take(Use::gathered, options.wire, 1, largest_scattered([&](int unit) { return slicing.holders(unit); }));
  total_ = arena.take(Use::gathered, DType::f32, 1, largest_scattered([](int) { return 1; }));
}

// With offload the sum's stages must be taken in turn, which only a group of one rank does for every unit in place.
bool ShardedGradients::sums_in_place(int unit) const {
  const bool stays = slicing_.holders(unit) == 1 && (slicing_.group_size() == 1 || !backend_.offloads());
  return stays && sum_.dtype() == DType::f32;
}

Tensor ShardedGradients::buffer_of(int unit) const {
  const int turns = static_cast<int>(buffers_.size()) - slicing_.resident_units();
  return buffers_[slicing_.place_of(unit, turns)].flat({0, slicing_.part(unit).size()});
}

Tensor ShardedGradients::wire_buffer_of(int unit) const {
  return wire_buffers_[slicing_.place_of(unit, 2)].flat({0, slicing_.part(unit).size()});
}

void ShardedGradients::begin_update(int64_t number, int64_t rounds, FixedPoint format, Tensor faults,
                                    Tensor squared_norm) {
  rounds_ = rounds;
  round_ = 0;
  format_ = format;
  faults_ = faults;
  sum_.begin_update(number, format, squared_norm);
}

UnitGradient ShardedGradients::open(int unit) {
  if (in_flight_ && slicing_.place_of(in_flight_->unit, 2) == slicing_.place_of(unit, 2)) settle();
  if (!is_first(round_)) {
    sum_.prefetch(unit);
    if (sums_in_place(unit)) sum_.prefetch(unit == kRootUnit ? slicing_.units() - 1 : unit - 1);
  }
  if (sums_in_place(unit)) return {sum_.acquire(unit), round_ == 0};
  return {buffer_of(unit), round_ == 0 || !reduce_once_};
}

void ShardedGradients::submit(int unit) {
  const activity::InPhase phase(Phase::reduce_scatter);
  if (!reduce_once_ || round_ + 1 == rounds_) {
    if (in_flight_ && is_scattered(in_flight_->unit) && is_scattered(unit)) settle();  // they share terms_
    const InFlight started = start_reduction(unit);
    settle();
    in_flight_ = started;
    if (slicing_.holders(unit) == 1) settle();
  }
  if (unit == kRootUnit) ++round_;
}

// The first of the group's sums goes straight into the update's.
Tensor ShardedGradients::place_of_total(int unit, int64_t round, Tensor otherwise) {
  const bool is_direct = is_first(round) && otherwise.dtype == DType::f32 && sum_.dtype() == DType::f32;
  return is_direct ? sum_.acquire(unit) : otherwise;
}

ShardedGradients::InFlight ShardedGradients::start_reduction(int unit) {
  if (sums_in_place(unit)) return {unit, round_, sum_.acquire(unit)};
  Tensor whole = buffer_of(unit);
  if (slicing_.holders(unit) == 1) return {unit, round_, whole};
  Collectives& collectives = *backend_.collectives;
  if (fixed_point()) return {unit, round_, wire_buffer_of(unit), collectives.all_to_all(wire_buffer_of(unit), whole)};
  if (!wire_buffers_.empty()) {
    backend_.device->copy(wire_buffer_of(unit), whole);
    whole = wire_buffer_of(unit);
  }
  if (is_scattered(unit)) {
    const Tensor terms = terms_.matrix(0, slicing_.holders(unit), slicing_.slice(unit).size());
    return {unit, round_, terms, scatter_part(collectives, slicing_, unit, terms, whole)};
  }
  const Tensor reduced = place_of_total(unit, round_, whole.flat(slicing_.slice(unit)));
  return {unit, round_, reduced, collectives.reduce_scatter(reduced, whole)};
}

// Adds the unit that is in flight to the sum.
void ShardedGradients::settle() {
  if (!in_flight_) return;
  const activity::InPhase phase(Phase::reduce_scatter);
  auto [unit, round, terms, ticket] = *std::exchange(in_flight_, std::nullopt);
  backend_.collectives->wait(ticket);
  if (is_scattered(unit)) {
    const Tensor total = place_of_total(unit, round, total_.flat({0, terms.cols}));
    add_up_terms(*backend_.device, slicing_, unit, total, terms);
    terms = total;
  }
  const bool is_last = round + 1 == rounds_;
  const bool crosses = is_last && replicas_ != nullptr && slicing_.groups() > 1;
  Tensor sum = sum_.acquire(unit);
  if (fixed_point()) {
    if (round == 0) backend_.device->zero(sum);
    backend_.device->add_fixed_point(sum, faults_, terms.matrix(0, slicing_.group_size(), sum.size()), format_);
  } else if (crosses) {
    sum = sum_.add_for_replicas(unit, terms, is_first(round));
  } else {
    sum_.add(unit, terms, is_first(round), round);
  }
  if (!is_last) return sum_.release(unit);
  sum_.release_finished(unit, sum,
                        crosses ? replicas_->start(*backend_.collectives, unit, sum, loss_scale_) : Ticket{});
}

void ShardedGradients::all_reduce_across_replicas() {
  settle();
  sum_.end_update();
}

}  // namespace weft
