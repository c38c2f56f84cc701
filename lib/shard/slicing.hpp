#pragma once

#include <vector>

#include "comm/layout.hpp"
#include "model/parameters.hpp"

namespace weft {

// The part of one parameter that a rank holds.
struct Piece {
  int64_t parameter = 0;  // its index in the layout
  int64_t first = 0;      // the piece's first element in the parameter
  Range local;
};

// Which elements of a model one seat of a layout holds. Pure arithmetic. A rank keeps its slices of all units end to
// end, in arrays of local_size() elements; a "local" range indexes those.
class Slicing {
 public:
  Slicing(const ParameterLayout& parameters, const Layout& layout, int seat);

  int units() const { return static_cast<int>(part_sizes_.size()); }
  int groups() const { return groups_; }
  int64_t group_size() const { return parts_ / own_parts_.size(); }
  int64_t local_size() const { return local_starts_.back(); }

  int64_t padded_size(int unit) const { return part_sizes_[unit] * parts_; }
  int64_t largest_block() const;  // the largest padded size, the root aside

  // This rank's slice of a unit, in the unit and locally.
  Range slice(int unit) const { return {own_parts_.begin * part_sizes_[unit], own_parts_.end * part_sizes_[unit]}; }
  Range local(int unit) const { return {local_starts_[unit], local_starts_[unit + 1]}; }

  // The segments that tile this rank's slices, in the order of Mesh::segments().
  int segments() const { return static_cast<int>(segments_.size()); }
  Range local_segment(int unit, int segment) const;

  // Everything but padding, in order.
  const std::vector<Piece>& pieces() const { return pieces_; }

  // The elements that all ranks together send between groups in one all-reduce of the model.
  int64_t replica_elements() const;

 private:
  int64_t parts_;
  int groups_;
  Range own_parts_;
  std::vector<Range> segments_;
  std::vector<int64_t> part_sizes_;  // by unit
  std::vector<int64_t> local_starts_{0};
  std::vector<Piece> pieces_;
};

}  // namespace weft
