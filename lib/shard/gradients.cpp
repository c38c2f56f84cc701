#include "shard/gradients.hpp"

#include "core/activity.hpp"

namespace weft {

ShardedGradients::ShardedGradients(const Slicing& slicing, bool fixed_point, const Backend& backend, Arena& arena)
    : slicing_(slicing), backend_(backend), sum_(slicing, fixed_point ? DType::i64 : DType::f32, backend, arena) {
  const bool shared = slicing.group_size() > 1;
  for (size_t place = 0; place < buffers_.size(); ++place) {
    const int64_t size = place == 0 ? slicing.padded_size(kRootUnit) : slicing.largest_block();
    if (shared || fixed_point) buffers_[place] = arena.take(Use::gathered, DType::f32, 1, size);
    if (shared && fixed_point) received_[place] = arena.take(Use::gathered, DType::f32, 1, size);
  }
}

Tensor ShardedGradients::whole(const std::array<Tensor, 3>& buffers, int unit) const {
  return buffers[place_of(unit)].flat({0, slicing_.padded_size(unit)});
}

// Where the group's sum of a round lands. That of the first goes straight into the update's.
Tensor ShardedGradients::reduced(int unit, int64_t round) {
  return round == 0 ? sum_.acquire(unit) : whole(buffers_, unit).flat(slicing_.slice(unit));
}

void ShardedGradients::begin_update(int64_t rounds, FixedPoint format, Tensor faults, Tensor squared_norm) {
  rounds_ = rounds;
  round_ = 0;
  format_ = format;
  faults_ = faults;
  sum_.begin_update(format, squared_norm);
}

UnitGradient ShardedGradients::open(int unit) {
  if (in_flight_ && place_of(in_flight_->unit) == place_of(unit)) settle();
  if (round_ > 0) {
    sum_.prefetch(unit);
    if (sums_in_place()) sum_.prefetch(unit == kRootUnit ? slicing_.units() - 1 : unit - 1);
  }
  if (sums_in_place()) return {sum_.acquire(unit), round_ == 0};
  return {whole(buffers_, unit), true};
}

void ShardedGradients::submit(int unit) {
  const activity::InPhase phase(Phase::reduce_scatter);
  const bool shared = slicing_.group_size() > 1;
  Ticket ticket;
  if (shared) {
    Collectives& collectives = *backend_.collectives;
    ticket = fixed_point() ? collectives.all_to_all(whole(received_, unit), whole(buffers_, unit))
                           : collectives.reduce_scatter(reduced(unit, round_), whole(buffers_, unit));
  }
  settle();
  in_flight_ = InFlight{unit, round_, ticket};
  if (!shared) settle();
  if (unit == kRootUnit) ++round_;
}

// Adds the unit that is in flight to the sum.
void ShardedGradients::settle() {
  if (!in_flight_) return;
  const activity::InPhase phase(Phase::reduce_scatter);
  const auto [unit, round, ticket] = *std::exchange(in_flight_, std::nullopt);
  Device& device = *backend_.device;
  backend_.collectives->wait(ticket);
  const Tensor sum = sum_.acquire(unit);
  if (fixed_point()) {
    const Tensor terms = whole(slicing_.group_size() > 1 ? received_ : buffers_, unit);
    if (round == 0) device.zero(sum);
    device.add_fixed_point(sum, faults_, terms.matrix(0, slicing_.group_size(), sum.size()), format_);
  } else if (!sums_in_place() && round > 0) {
    device.add(sum, reduced(unit, round));
  }
  if (round + 1 < rounds_) return sum_.release(unit);
  sum_.release_finished(
      unit, replicas_ != nullptr ? replicas_->start(*backend_.collectives, unit, sum, loss_scale_) : Ticket{});
}

void ShardedGradients::all_reduce_across_replicas() {
  settle();
  sum_.end_update();
}

}  // namespace weft
