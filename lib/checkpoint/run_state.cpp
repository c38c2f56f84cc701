#include "checkpoint/run_state.hpp"

#include <cstring>
#include <map>

#include "core/text.hpp"

namespace weft {
namespace {

// The watchdog gets a heartbeat after each step.
void in_steps(int64_t size, const std::function<void(Range)>& step) {
  for (const Range range : split_range({0, size}, 1 << 24)) {
    step(range);
    activity::tick();
  }
}

}  // namespace

StateCopy::StateCopy(int64_t bytes, Arena& arena)
    : room_(arena.take_on_host(Use::save_copy, DType::f32, ceil_div(bytes, size_of(DType::f32)))) {
  in_steps(room_.size(), [&](Range range) { std::memset(room_.flat(range).data, 0, room_.flat(range).bytes()); });
}

RunState StateCopy::take(const RunState& state, bool with_arrays, const StateGuard& guard) {
  sealed_.clear();
  std::map<const void*, Tensor> copies;  // the optimizer's state may be among the replica's arrays too
  int64_t used = 0;
  const auto copy_of = [&](Tensor from, Device& device) {
    const auto [entry, is_new] = copies.emplace(from.data, from);
    Tensor& to = entry->second;
    if (!is_new) return to;
    const Range place{used, used + ceil_div(from.bytes(), size_of(DType::f32))};
    if (place.end > room_.size()) throw Error("the plan has too little room for the copy that is saved");
    used = place.end;
    to.data = room_.flat(place).data;
    in_steps(from.size(), [&](Range range) {
      if (device.info().is_host) return device.copy(to.flat(range), from.flat(range));  // on all its threads
      device.download(to.flat(range).data, from.flat(range));
    });
    device.synchronize();
    sealed_.emplace_back(to, guard.seal_of(from));
    return to;
  };
  RunState copy{.replicas = state.replicas};
  for (size_t i = 0; with_arrays && i < state.arrays.size(); ++i)
    copy.arrays.push_back(copy_of(state.arrays[i], *state.device));
  for (ReplicaState::Array& array : copy.replicas.arrays)
    array.local = copy_of(array.local, *std::exchange(array.device, nullptr));
  return copy;
}

std::string StateCopy::find_changes() const {
  std::vector<std::string> names;
  for (const auto& sealed : sealed_) {
    const Tensor copy = sealed.first;
    uint64_t checksum = 0;
    in_steps(copy.size(), [&](Range range) { checksum += host_checksum(copy.flat(range), range.begin); });
    if (checksum != sealed.second.checksum) names.push_back("save's copy of the " + sealed.second.name);
  }
  return join(names, " and ");
}

}  // namespace weft
