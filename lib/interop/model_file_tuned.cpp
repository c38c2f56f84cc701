// What a ModelFile does if it holds only an adapter or a trained part, and a base has the rest.

#include "checkpoint/checksum.hpp"
#include "core/folder.hpp"
#include "interop/checkpoint_base.hpp"
#include "interop/hf_folder.hpp"
#include "interop/kept_base.hpp"
#include "interop/model_file.hpp"
#include "interop/peft_config.hpp"

namespace weft {
namespace {

// Without the flag, transformers' rule: a whole model in the adapter's own folder comes before the config's name.
Path base_of_adapter(const Path& folder, const PeftConfig& config, const Path& given) {
  Path base = !given.empty() ? given : (is_present(folder / kHfConfig) ? folder : Path(config.base_name()));
  if (base.empty() || !is_present(base / kHfConfig)) {
    throw InputError(
        "{} holds only an adapter, and its base '{}' is no Hugging Face folder here. Give that model's folder as "
        "--base-model; Weft downloads nothing.",
        folder.string(), base.string());
  }
  if (is_present(base / kAdapterConfig) && real_path(base) != real_path(folder)) {
    throw InputError(
        "{}, the base of {}, has an adapter of its own. Merge that with `weft export`, and give the result as "
        "--base-model.",
        base.string(), folder.string());
  }
  return base;
}

}  // namespace

void ModelFile::open_adapter(const Path& folder, const std::optional<ModelDescription>& known) {
  const PeftConfig config(folder);
  base_path_ = base_of_adapter(folder, config, base_path_);
  open_folder(base_path_, known);
  if (!known && base_path_ != folder) take_adapters_tokenizer(*description_, folder);
  config.apply_to(description_->model);
  adapter_.emplace(folder, description_->model);
}

bool ModelFile::is_of_base(const Parameter& parameter) const {
  if (!has_base() || parameter.is_of_adapter()) return false;
  return parameter.frozen || description_->model.tuning.freezes(parameter.name);
}

BaseModel ModelFile::base() const {
  BaseModel base = checkpoint_ ? checkpoint_->header().base : BaseModel{adapter_->base_weights()};
  base.path = base_path_.empty() ? find_base(base, path_) : real_path(base_path_);
  return base;
}

void ModelFile::read_base(const Parameter& parameter, int64_t first, std::span<float> values) const {
  if (!base_) base_ = std::make_shared<const CheckpointBase>(*this);
  base_->read(parameter, first, values);
}

void ModelFile::verify_base(uint64_t checksum) const {
  if (!has_base()) return;
  const BaseModel expected = base();
  if (expected.weights == 0 || expected.weights == checksum) return;
  throw InputError(
      "{} is not the base of {}: its frozen weights have the hash {:016x}, not {:016x}. Give the model that the run "
      "started from as --base-model.",
      expected.path.empty() ? fmt::format("--seed {}", expected.seed) : expected.path, path_.string(), checksum,
      expected.weights);
}

void ModelFile::load_base(ShardedModel& model, const Mesh& mesh) const {
  if (!model.frozen) return;
  FrozenWeights& frozen = *model.frozen;
  uint64_t sum = 0;
  mesh.world().together([&] {
    frozen.host.write(frozen.weights.master(), [&](std::span<float> values, int64_t index, int64_t first) {
      const Parameter& parameter = model.model.frozen_table().parameters()[index];
      read(parameter, first, values);
      sum += checksum(values, parameter, first);
    });
    frozen.weights.master_changed();
  });
  const uint64_t of_group = mesh.shard().reduced(sum, Communicator::Op::sum);
  mesh.world().together([&] { verify_base(of_group); });
  weft::weights_hash(sum, mesh);  // hosts may have different files at one path
}

}  // namespace weft
