#pragma once

#include <functional>
#include <span>

#include "comm/mesh.hpp"
#include "shard/slicing.hpp"

// Local arrays as parts of a *flat* one, which is all padded units end to end. They pass through host memory in runs,
// which lie within a segment and so are the same for its owners in all groups.
namespace weft {

struct FlatRun {
  Range local;
  int64_t first = 0;  // in the flat array
  int segment = 0;
};

using RunVisit = std::function<void(const FlatRun& run, std::span<std::byte> bytes)>;

int64_t flat_size(const Slicing& slicing);

// Each visit gets room for its run's elements.
void for_each_flat_run(const Slicing& slicing, DType dtype, const RunVisit& visit);

// The sum, modulo 2^64, of a hash of each block of kUnitAlignment elements and its index.
uint64_t flat_checksum(const FlatRun& run, std::span<const std::byte> bytes);

// Moves an array from `fill` in one group to `take` in the same or another. It is collective for those two. If either
// function throws, the transfer still ends, and then the exception goes on.
struct Relay {
  int from = 0;
  RunVisit fill;
  int to = 0;
  RunVisit take;
};
void relay(const Relay& route, const Slicing& slicing, DType dtype, const Mesh& mesh);

}  // namespace weft
