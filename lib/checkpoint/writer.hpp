#pragma once

#include <vector>

#include "checkpoint/header.hpp"
#include "checkpoint/run_state.hpp"

namespace weft {

// Given a state that is a copy, only the model's layout is used, so training may go on.
struct CheckpointContents {
  const CheckpointHeader& header;
  const Tokenizers& tokenizers;
  const ShardedModel& model;
  const RunState& state;
};

struct Written {
  int64_t file_bytes = 0;
  uint64_t weights_checksum = 0;  // this rank's term, if its group has written them
  std::string not_finite;         // an array of this rank's that is not; empty if there is none
};

// Collective. Each group that is its own `writing_group` (see SaveFolder) writes a whole checkpoint to each of the
// paths. Its first rank lays the files out, and then all its ranks write their own bytes at once. Every byte is then
// read back from the file system. Throws a SharedError if any step fails.
Written write_checkpoint(const std::vector<Path>& paths, const CheckpointContents& contents,
                         std::optional<int> writing_group, const Mesh& mesh);

}  // namespace weft
