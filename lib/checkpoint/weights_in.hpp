#pragma once

#include <optional>

#include "checkpoint/reader.hpp"
#include "checkpoint/safetensors.hpp"

namespace weft {

// Each rank makes only its own slice, and the result does not depend on the layout.
void initialise_weights(ShardedModel& model, uint64_t seed);

// What --path and --finetune-from-model name: a Weft checkpoint, or a .safetensors file with fairseq's names.
class ModelFile {
 public:
  // Not collective. Throws InputError.
  explicit ModelFile(const Path& path);

  // Null for a .safetensors file, which describes neither its arch nor its tokenizer.
  const CheckpointReader* checkpoint() const { return checkpoint_ ? &*checkpoint_ : nullptr; }

  // Throws InputError unless the file holds exactly this model's weights.
  void check_fits(const Model& model) const;

  // Collective. Each rank reads only its own slice.
  void load(ShardedModel& model, const Mesh& mesh) const;

 private:
  Path path_;
  std::optional<CheckpointReader> checkpoint_;
  std::optional<Safetensors> safetensors_;
};

}  // namespace weft
