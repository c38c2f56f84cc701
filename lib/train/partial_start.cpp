#include "train/partial_start.hpp"

#include <cmath>
#include <set>

#include "checkpoint/checksum.hpp"
#include "core/folder.hpp"
#include "core/log.hpp"
#include "interop/checkpoint_base.hpp"
#include "interop/kept_base.hpp"

namespace weft {
namespace {

Tuning tuning_of(const ModelFile* file) {
  return file != nullptr && file->description() != nullptr ? file->description()->model.tuning : Tuning{};
}

// An adapter starts as in PEFT, where A is like any torch.nn.Linear.
Initializer initializer_of(const ModelSpec& spec, const Parameter& parameter) {
  if (!parameter.is_of_adapter()) return family_of(spec).initializer(spec, parameter);
  if (parameter.role == Role::adapter_b) return Initializer::constant(0);
  return Initializer::uniform(1 / std::sqrt(static_cast<double>(parameter.inputs)));
}

// Fills a rank's slices, and takes their checksums before they are rounded.
class Filler {
 public:
  Filler(ShardedModel& model, const ModelFile* file, uint64_t seed, const Mesh& mesh)
      : model_(model), file_(file), seed_(seed), mesh_(mesh), has_adapter_(tuning_of(file).has_adapter()) {
    if (file == nullptr || file->checkpoint() == nullptr) return;
    for (const Parameter& parameter : parameters_of(file->description()->model)) stored_.insert(parameter.name);
  }

  // These are collective. The second returns the checksum.
  void fill_trained() { fill(model_.model.table(), model_.host, model_.weights); }
  uint64_t fill_frozen() {
    FrozenWeights& frozen = model_.frozen.value();
    return weights_hash(fill(model_.model.frozen_table(), frozen.host, frozen.weights), mesh_);
  }

  // Once all has been read.
  void verify_checkpoint() const {
    const uint64_t sum = mesh_.shard().reduced(stored_checksum_, Communicator::Op::sum);
    const uint64_t base_sum = mesh_.shard().reduced(base_checksum_, Communicator::Op::sum);
    mesh_.world().together([&] {
      if (!stored_.empty()) file_->checkpoint()->verify(checkpoint_format::weights, sum);
      if (file_ != nullptr) file_->verify_base(base_sum);
    });
  }

 private:
  uint64_t fill(const ParameterTable& table, const HostAccess& host, ShardedWeights& weights) {
    uint64_t sum = 0;
    mesh_.world().together([&] {
      host.write(weights.master(), [&](std::span<float> values, int64_t index, int64_t first) {
        const Parameter& parameter = table.parameters()[index];
        if (file_ != nullptr && (has_adapter_ || !parameter.is_of_adapter())) {
          file_->read(parameter, first, values);
        } else {
          initial_weights(values, parameter, initializer_of(model_.model.spec(), parameter), first, seed_);
        }
        const uint64_t term = checksum(values, parameter, first);
        sum += term;
        if (stored_.contains(parameter.name)) stored_checksum_ += term;
        if (file_ != nullptr && file_->is_of_base(parameter)) base_checksum_ += term;
      });
      weights.master_changed();
    });
    return sum;
  }

  ShardedModel& model_;
  const ModelFile* file_;
  uint64_t seed_;
  const Mesh& mesh_;
  bool has_adapter_;
  std::set<std::string> stored_;  // in the file itself, if that is a checkpoint
  uint64_t stored_checksum_ = 0;
  uint64_t base_checksum_ = 0;  // of what the file leaves to a base of its own
};

// As rank 0 sees it, since all ranks must have one header. A run that goes on with an adapter has that one's base.
BaseModel settle_base(const ModelFile* file, uint64_t weights, uint64_t seed, const Path& keep_in, const World& world) {
  const bool is_base = file != nullptr && !tuning_of(file).has_adapter();
  BaseModel own{.seed = seed};
  world.together([&] {
    if (file != nullptr) own = is_base ? BaseModel{0, real_path(file->path()), seed} : file->base();
  });
  BaseModel base{weights, world.all().broadcast(own.path, 0), own.seed};
  world.together([&] {
    std::optional<SaveId> read;
    if (is_base && file->checkpoint() != nullptr) read = file->checkpoint()->header().lineage.id;
    if (!keep_in.empty()) keep_base(base, own.path, read, keep_in);
  });
  return base;
}

}  // namespace

ModelSpec as_tuned_in(const ModelFile& file, ModelSpec spec) {
  spec.tuning = tuning_of(&file);
  return spec;
}

void start_partially(ShardedModel& model, const ModelFile* file, uint64_t seed, CheckpointHeader& header,
                     const Path& keep_in, const Mesh& mesh) {
  const World& world = mesh.world();
  const ModelSpec& spec = model.model.spec();
  world.together([&] {
    if (file != nullptr) file->check_fits(as_tuned_in(*file, spec));
  });
  Filler filler(model, file, seed, mesh);
  filler.fill_trained();
  const uint64_t frozen = model.frozen ? filler.fill_frozen() : 0;
  filler.verify_checkpoint();
  if (model.frozen) header.base = settle_base(file, frozen, seed, keep_in, world);
  if (file == nullptr) return;
  const bool is_all_base = spec.tuning.has_adapter() && !tuning_of(file).is_partial();
  header.start_model.weights = is_all_base ? header.base.weights : file->weights_hash(as_tuned_in(*file, spec), world);
  log::info("start weights: {}", file->path().string());
}

BaseModel restore_base(ShardedModel& model, const FoundCheckpoint& checkpoint, const Tokenizers& saved,
                       const TrainOptions& options, const Path& keep_in, const Mesh& mesh) {
  const World& world = mesh.world();
  constexpr const char* kCure = "Give the model that it started from as --finetune-from-model.";
  const BaseModel& base = checkpoint.header.base;
  std::optional<ModelFile> file;
  world.together([&] {
    ModelSpec spec = model.model.spec();
    const Path& start = options.finetune_from_model;
    if (!start.empty() && stamp_of(start)) {
      file.emplace(start, options.start_model, options.base_model);
    } else if (!options.base_model.empty()) {
      file.emplace(open_base(options.base_model, spec, saved));
    } else if (!base.path.empty()) {
      const Path path = find_base(base, checkpoint.path);
      if (!stamp_of(path)) {
        throw InputError("{} holds only what is trained, and its base {} is not there. {}", checkpoint.path.string(),
                         base.path, kCure);
      }
      file.emplace(open_base(path, spec, saved));
    }
    spec.is_adopted = true;
    if (file) file->check_fits(as_tuned_in(*file, spec));
  });
  const ModelFile* source = file ? &*file : nullptr;
  const uint64_t weights = Filler(model, source, base.seed, mesh).fill_frozen();
  const std::string name = file ? file->path().string() : fmt::format("--seed {}", base.seed);
  world.together([&] {
    if (weights == base.weights) return;
    throw InputError("{} is not the base of {}: its frozen weights have the hash {:016x}, not {:016x}. {}", name,
                     checkpoint.path.string(), weights, base.weights, kCure);
  });
  log::info("frozen weights: {}", name);
  return settle_base(source, weights, base.seed, keep_in, world);
}

}  // namespace weft
