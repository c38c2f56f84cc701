#include "shard/slicing.hpp"

#include <map>
#include <set>

namespace weft {
namespace {

Range elements_of(Range blocks) {
  return {blocks.begin * kUnitAlignment, blocks.end * kUnitAlignment};
}

Range shifted(Range range, int64_t by) {
  return {range.begin + by, range.end + by};
}

}  // namespace

std::vector<Range> split_range(Range whole, int64_t size) {
  std::vector<Range> chunks;
  for (int64_t at = whole.begin; at < whole.end; at += size) chunks.push_back({at, std::min(at + size, whole.end)});
  return chunks;
}

Slicing::Slicing(const ParameterTable& parameters, const Layout& layout, int rank)
    : layout_(layout),
      group_size_(layout.ranks_of(layout.group_of(rank)).size()),
      place_in_group_(rank - static_cast<int>(layout.ranks_of(layout.group_of(rank)).begin)),
      resident_units_(parameters.resident_units()) {
  std::map<int64_t, SlicedUnit> by_size;  // as if it began the local arrays. The plan slices thousands of models.
  for (const Unit& unit : parameters.units()) {
    const int64_t blocks = unit.size / kUnitAlignment;
    if (!by_size.contains(blocks)) {
      sizes_.push_back(blocks);
      const Range own = elements_of(layout.slice(rank, blocks));
      SlicedUnit& first = by_size[blocks] = {own, {0, own.size()}, layout.common_size(blocks) * kUnitAlignment, {}};
      for (const Segment& segment : layout.segments(blocks, layout.slice(rank, blocks))) {
        const auto team = std::ranges::find(own_teams_, segment.owners) - own_teams_.begin();
        if (team == std::ssize(own_teams_)) own_teams_.push_back(segment.owners);
        first.segments.push_back({shifted(elements_of(segment.blocks), -own.begin), static_cast<int>(team)});
      }
    }
    const int64_t start = units_.empty() ? 0 : local_size();
    SlicedUnit& sliced = units_.emplace_back(by_size[blocks]);
    sliced.local = shifted(sliced.local, start);
    sliced.parts = unit.parts;
    sliced.part_size = unit.parts > 1 ? unit.size / unit.parts : sliced.slice.size() * group_size_;
    for (OwnSegment& segment : sliced.segments) segment.local = shifted(segment.local, start);
  }
  for (int64_t index = 0; index < std::ssize(parameters.parameters()); ++index) {
    const Parameter& parameter = parameters.parameters()[index];
    const Range held = parameter.elements.intersect(slice(parameter.unit));
    const int64_t shift = local(parameter.unit).begin - slice(parameter.unit).begin;
    if (!held.empty()) pieces_.push_back({index, held.begin - parameter.elements.begin, shifted(held, shift)});
  }
}

std::vector<Team> Slicing::teams() const {
  std::vector<Team> all;
  std::set<Team> known;
  for (const int64_t blocks : sizes_) {
    for (const Segment& segment : layout_.segments(blocks)) {
      if (known.insert(segment.owners).second) all.push_back(segment.owners);
    }
  }
  return all;
}

int64_t Slicing::common_size() const {
  int64_t elements = 0;
  for (const SlicedUnit& unit : units_) elements += unit.common_size;
  return elements;
}

Range Slicing::part(int unit, int place_in_group) const {
  const int64_t size = units_[unit].part_size;
  return shifted({0, size}, place_in_group % parts(unit) * size);
}

int64_t Slicing::place_size(int place, const SizeOfUnit& size) const {
  if (place < resident_units_) return size(place);
  int64_t largest = 0;
  for (int unit = resident_units_; unit < units(); ++unit) largest = std::max(largest, size(unit));
  return largest;
}

// A reduce-scatter and an all-gather each move every element to or from all groups but one.
int64_t Slicing::replica_elements() const {
  return 2 * (groups() - int64_t{1}) * common_size();
}

}  // namespace weft
