#pragma once

#include <functional>
#include <vector>

#include "comm/layout.hpp"
#include "model/parameters.hpp"

namespace weft {

// Cuts a range into consecutive chunks of `size` elements. The last may be shorter.
std::vector<Range> split_range(Range whole, int64_t size);

// The part of one parameter that a rank holds.
struct Piece {
  int64_t parameter = 0;  // its index in the parameter table
  int64_t first = 0;      // the piece's first element in the parameter
  Range local;
};

// A segment that a rank owns.
struct OwnSegment {
  Range local;
  int team = 0;  // its index among the rank's own teams
};

// Which elements of a model one rank of a layout holds. Pure arithmetic. A rank keeps its slices of all units end to
// end, in arrays of local_size() elements; a "local" range indexes those.
class Slicing {
 public:
  Slicing(const ParameterTable& parameters, const Layout& layout, int rank);

  int units() const { return static_cast<int>(units_.size()); }
  int groups() const { return layout_.groups(); }
  int64_t group_size() const { return group_size_; }
  int place_in_group() const { return place_in_group_; }
  int64_t local_size() const { return units_.back().local.end; }

  // As this rank's group pads a unit, and as much of that as every group has. The rest is padding, and stays zero.
  int64_t padded_size(int unit) const { return slice(unit).size() * group_size_; }
  int64_t common_size(int unit) const { return units_[unit].common_size; }
  int64_t common_size() const;  // of all units

  // What a rank computes with of a unit: all of it with its padding, or one of its Unit::parts. The ranks of a group
  // take those in turn, so each has holders() ranks. With one, the part is that rank's slice, and nothing travels.
  int parts(int unit) const { return units_[unit].parts; }
  Range part(int unit, int place_in_group) const;
  Range part(int unit) const { return part(unit, place_in_group_); }
  int64_t holders(int unit) const { return group_size_ / parts(unit); }

  // Buffers for that: each resident unit has a place of its own, and the blocks take `turns` more in turn.
  int resident_units() const { return resident_units_; }
  int places(int turns) const { return std::min(units(), resident_units_ + turns); }
  int place_of(int unit, int turns) const {
    return unit < resident_units_ ? unit : resident_units_ + (unit - resident_units_) % turns;
  }
  using SizeOfUnit = std::function<int64_t(int unit)>;
  int64_t place_size(int place, const SizeOfUnit& size) const;  // that of a resident unit, or the largest of any block

  // This rank's slice of a unit, in the unit and locally.
  Range slice(int unit) const { return units_[unit].slice; }
  Range local(int unit) const { return units_[unit].local; }

  // In the order of Layout::segments(). They tile the slice up to the common size, so a small unit may have none.
  const std::vector<OwnSegment>& segments(int unit) const { return units_[unit].segments; }

  // The owners of all ranks' segments, each team once, and one of those that this rank is in.
  std::vector<Team> teams() const;
  const Team& own_team(int index) const { return own_teams_[index]; }

  // Everything but padding, in order.
  const std::vector<Piece>& pieces() const { return pieces_; }

  // The elements that all ranks together send between groups in one all-reduce of the model.
  int64_t replica_elements() const;

 private:
  struct SlicedUnit {
    Range slice;
    Range local;
    int64_t common_size = 0;
    std::vector<OwnSegment> segments;
    int parts = 1;
    int64_t part_size = 0;
  };

  Layout layout_;
  int64_t group_size_;
  int place_in_group_;
  int resident_units_;
  std::vector<SlicedUnit> units_;
  std::vector<int64_t> sizes_;  // in blocks: those that units have, each once
  std::vector<Team> own_teams_;
  std::vector<Piece> pieces_;
};

}  // namespace weft
