#pragma once

#include <memory>
#include <optional>

#include "checkpoint/reader.hpp"
#include "interop/description.hpp"
#include "interop/peft_weights.hpp"
#include "interop/tensor_files.hpp"

namespace weft {

class CheckpointBase;

// Each rank makes only its own slice, and the result does not depend on the layout.
void initialise_weights(ShardedModel& model, uint64_t seed);

// What --path and --finetune-from-model name: a Weft checkpoint, a Hugging Face folder, or a .safetensors file with
// fairseq's names, or the folder that such a file was exported to. A PEFT folder, and a checkpoint of a run with LoRA
// or --freeze, are read together with their base.
class ModelFile {
 public:
  // Not collective. Throws InputError, also if the weights are not those of the model that is described. `known` is the
  // description that an earlier opening of this path gave, and spares building a folder's tokenizer again. `base_model`
  // is --base-model, which says where the base is now.
  explicit ModelFile(const Path& path, const std::optional<ModelDescription>& known = std::nullopt,
                     Path base_model = {});

  const Path& path() const { return path_; }

  // Null for a .safetensors file that does not say what it holds.
  const ModelDescription* description() const { return description_ ? &*description_ : nullptr; }

  // Null for the other kinds.
  const CheckpointReader* checkpoint() const { return checkpoint_ ? &*checkpoint_ : nullptr; }

  // Throws InputError unless the file holds exactly this model's weights.
  void check_fits(const ModelSpec& spec) const;

  // Collective. Each rank reads only its own slice. If a run replaces the file meanwhile, all ranks end up with one of
  // its saves, which description() then describes.
  void load(ShardedModel& model, const Mesh& mesh);

  // Collective. The `weights_hash` that load() would give. The ranks share the reading.
  uint64_t weights_hash(const ModelSpec& spec, const World& world) const;

  // A run of one parameter, with no checksum verified.
  void read(const Parameter& parameter, int64_t first, std::span<float> values) const;

  // A checkpoint's base is not opened before it is read. Its `weights` are 0 for an adapter that PEFT has saved.
  bool has_base() const { return description_ && description_->model.tuning.is_partial(); }
  BaseModel base() const;
  bool is_of_base(const Parameter& parameter) const;

  // Given the checksum of all the parameters that are the base's. Throws InputError if that is another model.
  void verify_base(uint64_t checksum) const;

 private:
  void open_adapter(const Path& folder, const std::optional<ModelDescription>& known);
  void read_base(const Parameter& parameter, int64_t first, std::span<float> values) const;
  void load_base(ShardedModel& model, const Mesh& mesh) const;
  SaveId save() const { return checkpoint_ ? checkpoint_->header().lineage.id : SaveId{}; }
  SaveId open_checkpoint();
  void open_folder(const Path& folder, const std::optional<ModelDescription>& known);
  void open_safetensors(const Path& file, const std::optional<ModelDescription>& known);
  void untie_if_tables_differ();
  std::string output_table() const;
  TensorPlace place_of(const Parameter& parameter) const;
  const std::vector<float>& mean_row(const TensorPlace& table) const;
  void check_tensors(const ModelSpec& spec, const std::vector<Parameter>& parameters, const char* cure) const;

  Path path_;
  Path base_path_;                      // empty where a checkpoint's header has it
  std::optional<PeftWeights> adapter_;  // the other members are then those of its base
  mutable std::shared_ptr<const CheckpointBase> base_;
  std::optional<ModelDescription> description_;
  std::optional<CheckpointReader> checkpoint_;
  std::optional<TensorFiles> tensors_;
  std::optional<std::string> hf_prefix_;  // if the tensors have transformers' names
  int64_t stored_ids_ = INT64_MAX;        // the rows of their tables, which added tokens may go beyond
  std::vector<int32_t> new_ids_;          // whose stored rows are not read
  mutable std::map<std::string, std::vector<float>> mean_rows_;
};

}  // namespace weft
