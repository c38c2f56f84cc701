#pragma once

#include <deque>

#include "interop/model_file.hpp"

namespace weft {

// Opens a base as the run that is described had read it, with the tokens and languages that it added.
ModelFile open_base(const Path& path, const ModelSpec& tuned, const Tokenizers& tokenizers);

// The frozen weights that a checkpoint leaves out. Its base may be such a checkpoint too, so they may be in a chain of
// files, which ends with a whole model or with a seed.
class CheckpointBase {
 public:
  // Throws InputError if a file is missing, or has other shapes. ModelFile::verify_base() checks the values.
  explicit CheckpointBase(const ModelFile& checkpoint);

  void read(const Parameter& parameter, int64_t first, std::span<float> values) const;

 private:
  ModelSpec spec_;
  std::deque<ModelFile> files_;
  uint64_t seed_ = 0;
};

}  // namespace weft
