#pragma once

#include "checkpoint/format.hpp"
#include "checkpoint/header.hpp"
#include "comm/mesh.hpp"
#include "data/hdf5.hpp"
#include "shard/sharded_model.hpp"

namespace weft {

// A checkpoint from a later release. It is not damaged, so no older one may take its place.
class NewerFormatError : public InputError {
 public:
  using InputError::InputError;
};

// One rank's view of a checkpoint. Whatever is wrong with the file is an InputError.
class CheckpointReader {
 public:
  explicit CheckpointReader(const Path& path);

  const CheckpointHeader& header() const { return header_; }
  const TokenizerSpec& tokenizer() const { return tokenizers_.target; }
  const Tokenizers& tokenizers() const { return tokenizers_; }

  // A run of one parameter.
  void read(checkpoint_format::Array array, const Parameter& parameter, int64_t first, std::span<float> values) const;

  // Fills this rank's part of an array, and returns that part's checksum.
  uint64_t read(checkpoint_format::Array array, Tensor local, const ShardedModel& model) const;

  // Given the sum of the parts' checksums.
  void verify(checkpoint_format::Array array, uint64_t checksum) const;

 private:
  hdf5::Archive archive_;
  File file_;
  CheckpointHeader header_;
  Tokenizers tokenizers_;
};

// Nothing if the file is not a checkpoint with a whole header.
std::optional<CheckpointHeader> header_if_whole(const Path& path);

// Collective. Reads and verifies the first `arrays.size()` arrays, on the groups whose ranks pass a reader.
void read_arrays(const CheckpointReader* reader, std::span<const Tensor> arrays, const ShardedModel& model,
                 const Mesh& mesh);

}  // namespace weft
