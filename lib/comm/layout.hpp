#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "comm/axis.hpp"
#include "core/numbers.hpp"

namespace weft {

// One rank from each group, in the order of the groups.
using Team = std::vector<int>;

// A run of a unit between two neighbouring cuts of any groups, so that it has exactly one owner in every group.
struct Segment {
  Range blocks;
  Team owners;
};

// How ranks divide the model: each group holds one replica, cut into equal slices. Pure arithmetic, with no MPI.
//
// A unit is a number of blocks, which no cut divides. Each group pads it to a multiple of its own size.
class Layout {
 public:
  explicit Layout(std::vector<int> group_sizes, int context_parallel = 1);

  // From the value of --shard-size and the number of ranks on each node. Groups take the ranks node by node.
  static Layout parse(std::string_view shard_size, const std::vector<int>& node_sizes, int context_parallel = 1);

  const std::vector<int>& group_sizes() const { return group_sizes_; }
  int groups() const { return static_cast<int>(group_sizes_.size()); }
  int ranks() const { return group_starts_.back(); }

  // Ranks are numbered group by group. These are the ranks of one group.
  Range ranks_of(int group) const { return {group_starts_.at(group), group_starts_.at(group + 1)}; }
  int group_of(int rank) const;

  // The ranks that share a micro-batch are a context group. Without context parallelism each rank is one.
  Axis context() const { return context_axis(context_parallel_); }
  int context_groups() const { return ranks() / context_parallel_; }
  int context_group_of(int rank) const { return rank / context_parallel_; }

  // These are in blocks, for a unit of `blocks` without its padding. The common size is what every group has of it.
  Range slice(int rank, int64_t blocks) const;
  int64_t common_size(int64_t blocks) const;

  // They tile the common size. Every rank must use its own in this order, or ranks would wait for each other in a ring.
  // With `within`, a rank's slice, only that rank's.
  std::vector<Segment> segments(int64_t blocks, Range within = {0, INT64_MAX}) const;

  // "2x4" or "1+2".
  std::string name() const;

 private:
  std::vector<int> group_sizes_;
  std::vector<int> group_starts_;
  int context_parallel_;
};

}  // namespace weft
