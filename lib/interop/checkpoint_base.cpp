#include "interop/checkpoint_base.hpp"

#include <algorithm>
#include <set>

#include "core/folder.hpp"
#include "core/text.hpp"

namespace weft {
namespace {

bool leaves_to_its_base(const ModelFile& file) {
  return file.checkpoint() != nullptr && file.description()->model.tuning.is_partial();
}

// A run may have changed what has no weights, such as its end token, so only names and shapes are compared.
void check_has_parameters(const ModelFile& base, const ModelSpec& whole) {
  if (base.description() == nullptr) return base.check_fits(whole);
  const ModelSpec own = without_tuning(base.description()->model);
  const auto same = [](const Parameter& a, const Parameter& b) { return a.name == b.name && a.shape == b.shape; };
  if (std::ranges::equal(parameters_of(own), parameters_of(whole), same)) return;
  throw InputError("it holds another model: {}.", join(model_changes(own, whole), "; "));
}

}  // namespace

// Only a Hugging Face folder takes a description from outside.
ModelFile open_base(const Path& path, const ModelSpec& tuned, const Tokenizers& tokenizers) {
  ModelFile found(path);
  if (found.description() == nullptr || found.checkpoint() != nullptr) return found;
  ModelDescription known = *found.description();
  known.tokenizers = tokenizers;
  const auto grow = [](StackSpec& stack, const StackSpec& wanted) {
    stack.vocabulary.size = std::max(stack.vocabulary.size, wanted.vocabulary.size);
  };
  grow(known.model.decoder, tuned.decoder);
  if (known.model.encoder && tuned.encoder) grow(*known.model.encoder, *tuned.encoder);
  return ModelFile(path, known);
}

CheckpointBase::CheckpointBase(const ModelFile& checkpoint) : spec_(without_tuning(checkpoint.description()->model)) {
  std::set<Path> seen{real_path(checkpoint.path())};
  for (const ModelFile* file = &checkpoint; leaves_to_its_base(*file); file = &files_.back()) {
    const std::string name = file->path().string();
    const Path path = file->base().path;
    seed_ = file->base().seed;
    if (path.empty()) return;
    const std::string cure =
        file == &checkpoint ? "Give the model that the run started from as --base-model."
                            : fmt::format("Export {} with --base-model, and give that export as --base-model.", name);
    if (!is_present(path))
      throw InputError("{} holds only what is trained, and its base {} is not there. {}", name, path.string(), cure);
    try {
      if (!seen.insert(real_path(path)).second) throw InputError("it would be its own base.");
      files_.push_back(open_base(path, spec_, checkpoint.description()->tokenizers));
      check_has_parameters(files_.back(), spec_);
    } catch (const InputError& error) {
      throw InputError("{} is not the base of {}: {} {}", path.string(), name, error.what(), cure);
    }
  }
}

void CheckpointBase::read(const Parameter& parameter, int64_t first, std::span<float> values) const {
  for (const ModelFile& file : files_) {
    if (!leaves_to_its_base(file) || !file.is_of_base(parameter)) return file.read(parameter, first, values);
  }
  initial_weights(values, parameter, family_of(spec_).initializer(spec_, parameter), first, seed_);
}

}  // namespace weft
