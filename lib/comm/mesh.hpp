#pragma once

#include <string_view>
#include <vector>

#include "comm/layout.hpp"
#include "comm/world.hpp"

namespace weft {

// A segment that this rank owns, and its owners in all groups, ranked by group.
struct Segment {
  Range parts;
  Communicator replicas;
};

// This rank's place in a layout.
class Mesh {
 public:
  Mesh(const World& world, std::string_view shard_size);  // collective

  // Collective. The same as `other` on communicators of its own, for another thread. `world` is a duplicate of its
  // world.
  Mesh(const World& world, const Mesh& other);

  const World& world() const { return world_; }
  const Layout& layout() const { return layout_; }
  int seat() const { return seat_; }
  int group() const { return layout_.group_of(seat_); }

  // The ranks that share this rank's copy of the model, in the order of their slices.
  const Communicator& shard() const { return shard_; }

  // In ascending order, which is the order in which every rank must use them. They tile this rank's slice.
  const std::vector<Segment>& segments() const { return segments_; }

 private:
  const World& world_;
  Layout layout_;
  int seat_;
  Communicator shard_;
  std::vector<Segment> segments_;
};

}  // namespace weft
