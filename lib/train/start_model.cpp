#include "train/start_model.hpp"

#include <algorithm>
#include <functional>

#include "checkpoint/file_names.hpp"
#include "checkpoint/weights_in.hpp"
#include "core/folder.hpp"
#include "data/special_tokens.hpp"
#include "train/training_data.hpp"

namespace weft {
namespace {

struct SavedRun {
  ModelDescription description;
  CheckpointHeader header;
};

std::optional<SavedRun> run_in(const Path& save_dir) {
  std::vector<std::string> names = names_in(save_dir);
  std::erase_if(names, std::not_fn(is_named_like_a_checkpoint));
  std::ranges::stable_partition(names, [](const std::string& name) { return name == kLastCheckpoint; });
  for (const std::string& name : names) {
    try {
      const ModelFile file(save_dir / name);
      if (file.checkpoint() != nullptr) return SavedRun{*file.description(), file.checkpoint()->header()};
    } catch (const InputError&) {
      continue;  // resuming says what is wrong with it
    }
  }
  return std::nullopt;
}

// A run with no record of its start token was begun by a release that read a model's folder by other rules.
bool read_folder_otherwise(const SavedRun& run, const Path& folder) {
  const auto name_of = [](const Path& path) { return (path / "").lexically_normal().parent_path().filename(); };
  return !run.header.options.contains(kStartTokenOption) && is_pretrained(run.description.tokenizers.target) &&
         name_of(run.header.option("finetune-from-model")) == name_of(folder);
}

// With --arch the flags describe the model, so a file matters only if it says how texts begin and end.
std::optional<ModelDescription> if_it_has_special_tokens(const Path& path) {
  try {
    const ModelFile file(path);
    if (file.description() == nullptr) return std::nullopt;
    const TokenizerSpec& tokenizer = file.description()->tokenizers.target;
    if (is_pretrained(tokenizer) || tokenizer.files.contains(kStartIdsRole) || tokenizer.files.contains(kEndIdsRole)) {
      return *file.description();
    }
  } catch (const InputError&) {
    return std::nullopt;  // loading says what is wrong with it, if the run still needs it
  }
  return std::nullopt;
}

}  // namespace

// A run that has begun can do without the model that it began from.
std::optional<ModelDescription> describe_start(const TrainOptions& options) {
  const Path& path = options.finetune_from_model;
  const bool is_there = stamp_of(path).has_value();
  const bool is_folder = is_there && stamp_of(path / ".");
  if (!is_there || is_folder) {
    const std::optional<SavedRun> run = run_in(options.save.save_dir);
    if (run && (!is_there || read_folder_otherwise(*run, path))) return run->description;
  }
  if (!options.model.arch.empty() && !is_folder) return is_there ? if_it_has_special_tokens(path) : std::nullopt;
  const ModelFile file(path);
  return file.description() != nullptr ? std::optional(*file.description()) : std::nullopt;
}

}  // namespace weft
