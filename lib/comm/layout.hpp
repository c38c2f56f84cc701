#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/numbers.hpp"

namespace weft {

// How ranks divide the model: each group holds one replica, cut into equal slices. Pure arithmetic, with no MPI.
//
// A unit is thought of as parts() equal parts, parts() being the least common multiple of the group sizes. A segment
// is a run of parts between two cuts of any group, so it has exactly one owner in every group.
class Layout {
 public:
  explicit Layout(std::vector<int> group_sizes);

  // From the value of --shard-size and the number of ranks on each node. Groups take the ranks node by node.
  static Layout parse(std::string_view shard_size, const std::vector<int>& node_sizes);

  const std::vector<int>& group_sizes() const { return group_sizes_; }
  int groups() const { return static_cast<int>(group_sizes_.size()); }
  int ranks() const { return group_starts_.back(); }
  int64_t parts() const { return parts_; }

  // Ranks are seated group by group. These are the seats of one group.
  Range seats(int group) const { return {group_starts_.at(group), group_starts_.at(group + 1)}; }
  int group_of(int seat) const;

  // In parts.
  Range slice(int seat) const;
  const std::vector<Range>& segments() const { return segments_; }

  // "2x4" or "1+2".
  std::string name() const;

 private:
  std::vector<int> group_sizes_;
  std::vector<int> group_starts_;
  int64_t parts_ = 1;
  std::vector<Range> segments_;
};

}  // namespace weft
