#pragma once

#include <string_view>
#include <vector>

#include "comm/axis.hpp"
#include "comm/layout.hpp"
#include "comm/world.hpp"

namespace weft {

// This rank's place in a layout.
class Mesh {
 public:
  Mesh(const World& world, std::string_view shard_size, int context_parallel = 1);  // collective

  // Collective. The same as `other` on communicators of its own, for another thread. `world` is a duplicate of its
  // world.
  Mesh(const World& world, const Mesh& other);

  const World& world() const { return world_; }
  const Layout& layout() const { return layout_; }
  int rank() const { return rank_; }
  int group() const { return layout_.group_of(rank_); }

  // The ranks that share this rank's copy of the model, in the order of their slices.
  const Communicator& shard() const { return shard_; }

  // Collective. This rank's sub-group along the axis, ranked by place.
  Communicator open_axis(const Axis& axis) const;

  // MPI numbers ranks as the launcher placed them, and the mesh node by node.
  int world_rank_of(int rank) const { return ranks_.at(rank); }

  // Collective, with the same teams on all ranks. Opens those that this rank is in, in their order. Each is ranked by
  // group.
  std::vector<Communicator> open_teams(const std::vector<Team>& teams) const;

 private:
  const World& world_;
  Layout layout_;
  std::vector<int> ranks_;  // by rank in the mesh
  int rank_;
  Communicator shard_;
};

}  // namespace weft
