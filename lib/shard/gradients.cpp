#include "shard/gradients.hpp"

#include "core/activity.hpp"

namespace weft {

ShardedGradients::ShardedGradients(const Slicing& slicing, bool fixed_point, const Backend& backend, Arena& arena)
    : slicing_(slicing),
      backend_(backend),
      sum_(arena.take(Use::gradients, fixed_point ? DType::i64 : DType::f32, 1, slicing.local_size())) {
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

void ShardedGradients::begin_update(int64_t rounds, FixedPoint format, Tensor faults) {
  rounds_ = rounds;
  round_ = 0;
  format_ = format;
  faults_ = faults;
}

Tensor ShardedGradients::open(int unit) {
  if (in_flight_ && place_of(in_flight_->unit) == place_of(unit)) settle();
  const Tensor buffer = sums_in_place() ? sum_.flat(slicing_.local(unit)) : whole(buffers_, unit);
  if (!sums_in_place() || round_ == 0) backend_.device->zero(buffer);
  return buffer;
}

void ShardedGradients::submit(int unit) {
  const activity::InPhase phase(Phase::reduce_scatter);
  const bool shared = slicing_.group_size() > 1;
  Ticket ticket;
  if (shared) {
    Collectives& collectives = *backend_.collectives;
    ticket = fixed_point() ? collectives.all_to_all(whole(received_, unit), whole(buffers_, unit))
                           : collectives.reduce_scatter(whole(buffers_, unit));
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
  const Tensor sum = sum_.flat(slicing_.local(unit));
  if (fixed_point()) {
    const Tensor terms = whole(slicing_.group_size() > 1 ? received_ : buffers_, unit);
    if (round == 0) device.zero(sum);
    device.add_fixed_point(sum, faults_, terms.matrix(0, slicing_.group_size(), sum.size()), format_);
  } else if (!sums_in_place()) {
    const Tensor reduced = whole(buffers_, unit).flat(slicing_.slice(unit));
    if (round == 0) {
      device.copy(sum, reduced);
    } else {
      device.add(sum, reduced);
    }
  }
  if (round + 1 < rounds_ || slicing_.replica_elements() == 0) return;
  for (int segment = 0; segment < slicing_.segments(); ++segment) {
    last_all_reduce_ = backend_.collectives->all_reduce(segment, sum_.flat(slicing_.local_segment(unit, segment)));
  }
}

void ShardedGradients::all_reduce_across_replicas() {
  settle();
  const activity::InPhase phase(Phase::all_reduce);
  backend_.collectives->wait(std::exchange(last_all_reduce_, {}));
}

void ShardedGradients::for_each_range(const std::function<void(Range, ConstTensor)>& visit) const {
  if (!fixed_point()) return visit({0, sum_.size()}, sum_);
  // The root's buffer is free now. Ranges fit a CPU's cache, or are large enough to keep a GPU busy.
  const int64_t step = std::min<int64_t>(buffers_[0].size(), backend_.device->info().is_host ? 1 << 18 : 1 << 24);
  for (int64_t first = 0; first < sum_.size(); first += step) {
    const Range range{first, std::min(first + step, sum_.size())};
    const Tensor values = buffers_[0].flat({0, range.size()});
    backend_.device->from_fixed_point(values, sum_.flat(range), 1 / format_.scale);
    visit(range, values);
  }
}

}  // namespace weft
