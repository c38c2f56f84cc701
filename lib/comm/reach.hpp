#pragma once

#include <vector>

#include "comm/mesh.hpp"

namespace weft {

// Whether the ranks of some group are on more than one node, so that its gathers cross the network.
inline bool groups_span_nodes(const Layout& layout, const std::vector<int>& node_sizes) {
  int first = 0;
  for (const int size : node_sizes) {
    if (layout.ranks_of(layout.group_of(first)).begin != first) return true;
    first += size;
  }
  return false;
}

inline bool groups_span_nodes(const Mesh& mesh) {
  return groups_span_nodes(mesh.layout(), mesh.world().node_sizes());
}

}  // namespace weft
