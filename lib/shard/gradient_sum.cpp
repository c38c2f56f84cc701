#include "shard/gradient_sum.hpp"

#include "core/activity.hpp"
#include "core/hash.hpp"
#include "shard/offload.hpp"

namespace weft {
namespace {

// Fixed point is converted in ranges that fit a CPU's cache, or are large enough to keep a GPU busy.
constexpr int64_t kCpuRange = 1 << 18;
constexpr int64_t kGpuRange = 1 << 23;

}  // namespace

GradientSum::GradientSum(const Slicing& slicing, DType dtype, const Backend& backend, Arena& arena)
    : slicing_(slicing),
      backend_(backend),
      sum_(take_streamed(arena, backend, Use::gradients, dtype, slicing.local_size())) {
  int64_t largest = 0;
  for (int place = 0; place < slicing.places(kTurns); ++place) {
    const int64_t size = slicing.place_size(place, [&](int unit) { return slicing.slice(unit).size(); });
    largest = std::max(largest, size);
    if (backend.offloads()) stages_.push_back({arena.take(Use::gradients, dtype, 1, size)});
  }
  if (dtype == DType::bf16 && slicing.groups() > 1) {
    for (Tensor& buffer : widened_) buffer = arena.take(Use::gradients, DType::f32, 1, largest);
  }
  if (dtype != DType::i64) return;
  const int64_t range = backend.device->info().is_host ? kCpuRange : kGpuRange;
  device_floats_ = state_floats_ = arena.take(Use::scratch, DType::f32, 1, std::min(range, sum_.size()));
  if (backend.offloads()) state_floats_ = arena.take_on_host(Use::scratch, DType::f32, kCpuRange);
}

void GradientSum::begin_update(int64_t number, FixedPoint format, Tensor squared_norm) {
  update_ = number;
  format_ = format;
  squared_norm_ = squared_norm;
}

// Copies run in order, so this follows the downloads of both the slice and the unit that last used its stage.
void GradientSum::prefetch(int unit) {
  if (!backend_.offloads() || stage_of(unit).unit == unit) return;
  Stage& stage = stage_of(unit);
  stage.unit = unit;
  stage.copy = backend_.gradient_copies->upload(staged(unit), sum_.flat(slicing_.local(unit)));
}

Tensor GradientSum::acquire(int unit) {
  if (!backend_.offloads()) return sum_.flat(slicing_.local(unit));
  Stage& stage = stage_of(unit);
  stage.unit = unit;
  backend_.gradient_copies->wait(stage.copy);
  return staged(unit);
}

RoundingKey GradientSum::rounding_key(int unit, int64_t round) const {
  const uint64_t key = keyed_random(keyed_random(~update_, unit), round);
  return RoundingKey{static_cast<uint32_t>(key)}.from(slicing_.slice(unit).begin);
}

void GradientSum::add(int unit, ConstTensor term, bool first, int64_t round) {
  Device& device = *backend_.device;
  const Tensor sum = acquire(unit);
  if (term.data == sum.data) return;
  if (sum.dtype == DType::bf16)
    return device.round_stochastically(sum, term, first ? Tensor{} : sum, rounding_key(unit, round));
  first ? device.copy(sum, term) : device.add(sum, term);
}

Tensor GradientSum::add_for_replicas(int unit, ConstTensor term, bool first) {
  const Tensor sum = acquire(unit);
  if (sum.dtype == DType::f32) {
    add(unit, term, first, 0);
    return sum;
  }
  std::swap(widened_[0], widened_[1]);
  const Tensor total = widened_[0].flat({0, sum.size()});
  backend_.device->copy(total, term);
  if (!first) backend_.device->add(total, sum);
  return total;
}

void GradientSum::release(int unit) {
  if (!backend_.offloads()) return;
  stage_of(unit).copy = backend_.gradient_copies->download(sum_.flat(slicing_.local(unit)), staged(unit));
}

// A slice that is staged or widened is put back one unit later, so its all-reduce runs behind that unit's compute.
void GradientSum::release_finished(int unit, Tensor total, Ticket all_reduce) {
  if (backend_.offloads() || !widened_[0].empty()) retire();
  finished_ = {unit, total, all_reduce.or_else(finished_ ? finished_->all_reduce : Ticket{})};
}

void GradientSum::retire() {
  if (!finished_) return;
  const auto [unit, total, all_reduce] = *std::exchange(finished_, std::nullopt);
  {
    const activity::InPhase phase(Phase::all_reduce);
    backend_.collectives->wait(all_reduce);
  }
  if (total.dtype != sum_.dtype) add(unit, total, true, -1);  // groups may differ in their number of rounds
  if (!backend_.offloads()) return;
  measure(staged(unit));
  release(unit);
}

void GradientSum::end_update() {
  retire();
  if (!backend_.offloads()) return measure(sum_);
  for (const Stage& stage : stages_) backend_.gradient_copies->wait(stage.copy);
}

Tensor GradientSum::borrow() {
  if (!backend_.offloads()) return sum_;
  for (const Stage& stage : stages_) backend_.gradient_copies->wait(stage.copy);  // those of an abandoned update
  backend_.device->synchronize();
  return sum_;
}

void GradientSum::measure(ConstTensor sum) const {
  if (squared_norm_.empty()) return;
  const activity::InPhase phase(Phase::update);
  Device& device = *backend_.device;
  as_floats(device, device_floats_, sum,
            [&](Range, ConstTensor values) { device.sum_of_squares(squared_norm_, values); });
}

void GradientSum::for_each_range(Range local, const Visit& visit) const {
  as_floats(backend_.state_device(), state_floats_, sum_.flat(local), [&](Range range, ConstTensor values) {
    visit({local.begin + range.begin, local.begin + range.end}, values);
  });
}

void GradientSum::as_floats(Device& device, Tensor buffer, ConstTensor sum, const Visit& visit) const {
  if (sum.dtype != DType::i64) return visit({0, sum.size()}, sum);
  for (const Range range : split_range({0, sum.size()}, buffer.size())) {
    const Tensor values = buffer.flat({0, range.size()});
    device.from_fixed_point(values, sum.flat(range), 1 / format_.scale);
    visit(range, values);
  }
}

}  // namespace weft
