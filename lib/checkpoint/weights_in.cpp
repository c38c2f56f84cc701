#include "checkpoint/weights_in.hpp"

#include <set>

#include "core/text.hpp"
#include "model/initial_weights.hpp"

namespace weft {
namespace {

constexpr const char* kTokenTable = "decoder.embed_tokens.weight";
constexpr const char* kOutputTable = "decoder.output_projection.weight";
constexpr const char* kCure = "Give the --arch and --decoder-* flags, and the data, that it was trained with.";

std::string shape_text(const std::vector<int64_t>& shape) {
  std::vector<std::string> extents(shape.size());
  std::ranges::transform(shape, extents.begin(), [](int64_t extent) { return std::to_string(extent); });
  return "[" + join(extents, ", ") + "]";
}

// fairseq stores a tied table under both its names. The last row tells that from two separate tables.
bool repeats_token_table(const Safetensors& file, const std::string& name) {
  const std::vector<int64_t>& shape = file.entries().at(kTokenTable).shape;
  if (name != kOutputTable || file.entries().at(name).shape != shape) return false;
  std::vector<float> tokens(shape[1]);
  std::vector<float> outputs(shape[1]);
  file.read(kTokenTable, (shape[0] - 1) * shape[1], tokens);
  file.read(kOutputTable, (shape[0] - 1) * shape[1], outputs);
  return tokens == outputs;
}

void check_names_and_shapes(const Safetensors& file, const Model& model) {
  const std::string path = file.path().string();
  std::set<std::string> used;
  for (const Parameter& parameter : model.layout().parameters()) {
    const auto entry = file.entries().find(parameter.name);
    if (entry == file.entries().end()) throw InputError("{} has no {}. {}", path, parameter.name, kCure);
    if (entry->second.shape != parameter.shape) {
      throw InputError("{}: {} has the shape {}, but the model needs {}. {}", path, parameter.name,
                       shape_text(entry->second.shape), shape_text(parameter.shape), kCure);
    }
    used.insert(parameter.name);
  }
  for (const auto& [name, entry] : file.entries()) {
    if (used.contains(name) || name.ends_with(".version") || name.ends_with("._float_tensor")) continue;
    if (!repeats_token_table(file, name))
      throw InputError("{} has a {}, but the model has none. {}", path, name, kCure);
  }
}

}  // namespace

void initialise_weights(ShardedModel& model, uint64_t seed) {
  model.host.write(model.weights.master(), [&](std::span<float> values, int64_t parameter, int64_t first) {
    initial_weights(values, model.parameters()[parameter], first, seed);
  });
  model.weights.master_changed();
}

ModelFile::ModelFile(const Path& path) : path_(path) {
  if (path.extension() == ".safetensors") {
    safetensors_.emplace(path);
  } else if (path.extension() == ".pt") {
    throw InputError("{} is a PyTorch pickle, which Weft does not read. Save its weights as a .safetensors file.",
                     path.string());
  } else {
    checkpoint_.emplace(path);
  }
}

void ModelFile::check_fits(const Model& model) const {
  if (safetensors_) return check_names_and_shapes(*safetensors_, model);
  const std::vector<std::string> changes = model_changes(checkpoint_->header().model, model.config());
  if (!changes.empty()) throw InputError("{} holds another model: {}. {}", path_.string(), join(changes, "; "), kCure);
}

void ModelFile::load(ShardedModel& model, const Mesh& mesh) const {
  const Tensor master = model.weights.master();
  mesh.world().together([&] {
    check_fits(model.model);
    if (!safetensors_) return;
    model.host.write(master, [&](std::span<float> values, int64_t parameter, int64_t first) {
      safetensors_->read(model.parameters()[parameter].name, first, values);
    });
  });
  read_arrays(checkpoint(), std::span(&master, 1), model, mesh);
  model.weights.master_changed();
}

}  // namespace weft
