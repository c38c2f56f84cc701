#pragma once

#include <string>

namespace weft {

// A named axis of the mesh. It cuts every shard group into sub-groups of `size` ranks that lie `stride` apart, so size
// times stride must divide the size of every group. Ranks may be counted in the mesh or in their group.
struct Axis {
  std::string name;
  int size = 1;
  int stride = 1;

  int place_of(int rank) const { return rank / stride % size; }

  // The rank that has this place in the sub-group of `rank`.
  int member(int rank, int place) const { return rank + (place - place_of(rank)) * stride; }
};

// Neighbours, so that they share the fastest links.
inline Axis context_axis(int size) {
  return {"context", size, 1};
}

}  // namespace weft
