#pragma once

#include <array>
#include <vector>

#include "checkpoint/header.hpp"
#include "comm/mesh.hpp"
#include "core/file.hpp"
#include "shard/sharded_model.hpp"

namespace weft {

class ReplicaStateWriter;

struct CheckpointContents {
  const CheckpointHeader& header;
  const Tokenizers& tokenizers;
  const ShardedModel& model;
  std::array<Tensor, 3> arrays;            // local arrays, in the order of checkpoint_format::Array
  ReplicaStateWriter* replicas = nullptr;  // gets room in each file, which the caller then has it fill
};

// Collective. Each group whose ranks pass any paths writes a whole checkpoint to every one of them, and syncs it. Its
// first rank lays the files out, and then all its ranks write their own bytes at once. Returns the size of a file.
int64_t write_checkpoint(const std::vector<Path>& paths, const CheckpointContents& contents, const Mesh& mesh);

}  // namespace weft
