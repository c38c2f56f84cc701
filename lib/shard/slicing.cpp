#include "shard/slicing.hpp"

#include <numeric>

namespace weft {

Slicing::Slicing(const ParameterLayout& parameters, const Layout& layout, int seat)
    : parts_(layout.parts()), groups_(layout.groups()), own_parts_(layout.slice(seat)) {
  for (const Range segment : layout.segments()) {
    if (!segment.intersect(own_parts_).empty()) segments_.push_back(segment);
  }
  for (const Unit& unit : parameters.units()) {
    part_sizes_.push_back(round_up(ceil_div(unit.size, parts_), kUnitAlignment));
    local_starts_.push_back(local_starts_.back() + own_parts_.size() * part_sizes_.back());
  }
  for (int64_t index = 0; index < std::ssize(parameters.parameters()); ++index) {
    const Parameter& parameter = parameters.parameters()[index];
    const Range held = parameter.elements.intersect(slice(parameter.unit));
    const int64_t shift = local(parameter.unit).begin - slice(parameter.unit).begin;
    if (!held.empty()) {
      pieces_.push_back({index, held.begin - parameter.elements.begin, {held.begin + shift, held.end + shift}});
    }
  }
}

int64_t Slicing::largest_block() const {
  return *std::max_element(part_sizes_.begin() + 1, part_sizes_.end()) * parts_;
}

Range Slicing::local_segment(int unit, int segment) const {
  const auto place = [&](int64_t part) { return local_starts_[unit] + (part - own_parts_.begin) * part_sizes_[unit]; };
  return {place(segments_[segment].begin), place(segments_[segment].end)};
}

// A reduce-scatter and an all-gather each move every element to or from all groups but one.
int64_t Slicing::replica_elements() const {
  return 2 * (groups_ - int64_t{1}) * parts_ * std::accumulate(part_sizes_.begin(), part_sizes_.end(), int64_t{0});
}

}  // namespace weft
