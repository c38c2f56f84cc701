#include "run/start_model.hpp"

#include <algorithm>
#include <functional>

#include "checkpoint/folder/file_names.hpp"
#include "checkpoint/migration.hpp"
#include "core/folder.hpp"
#include "interop/model_file.hpp"
#include "tokenize/special_tokens.hpp"

namespace weft {
namespace {

// Null if the folder has no checkpoint that opens.
std::unique_ptr<ModelFile> checkpoint_in(const Path& save_dir) {
  std::vector<std::string> names = names_in(save_dir);
  std::erase_if(names, std::not_fn(is_named_like_a_checkpoint));
  std::ranges::stable_partition(names, [](const std::string& name) { return name == kLastCheckpoint; });
  for (const std::string& name : names) {
    try {
      auto file = std::make_unique<ModelFile>(save_dir / name);
      if (file->checkpoint() != nullptr) return file;
    } catch (const InputError&) {
      continue;  // resuming says what is wrong with it
    }
  }
  return nullptr;
}

// With --arch the flags describe the model, so a file matters only if it says how texts begin and end, or has a base.
std::optional<ModelDescription> if_it_adds_to_flags(const Path& path, const Path& base_model) {
  try {
    const ModelFile file(path, std::nullopt, base_model);
    if (file.description() == nullptr) return std::nullopt;
    const TokenizerSpec& tokenizer = file.description()->tokenizers.target;
    const bool has_ids = tokenizer.files.contains(kStartIdsRole) || tokenizer.files.contains(kEndIdsRole);
    const bool has_languages = tokenizer.files.contains(kLanguagesRole);
    if (!is_pretrained(tokenizer) && !has_ids && !has_languages && !file.has_base()) return std::nullopt;
    return *file.description();
  } catch (const InputError&) {
    return std::nullopt;  // loading says what is wrong with it, if the run still needs it
  }
}

}  // namespace

// A run that has begun can do without the model that it began from.
std::optional<ModelDescription> describe_start(const TrainOptions& options) {
  const Path& path = options.finetune_from_model;
  const bool is_there = stamp_of(path).has_value();
  const bool is_folder = is_there && stamp_of(path / ".");
  if (!is_there || is_folder) {
    const std::unique_ptr<ModelFile> run = checkpoint_in(options.save.save_dir);
    if (run && (!is_there ||
                migration::read_folder_otherwise(run->checkpoint()->header(), run->description()->tokenizers, path)))
      return *run->description();
  }
  if (!options.model.arch.empty() && !is_folder)
    return is_there ? if_it_adds_to_flags(path, options.base_model) : std::nullopt;
  const ModelFile file(path, std::nullopt, options.base_model);
  return file.description() != nullptr ? std::optional(*file.description()) : std::nullopt;
}

}  // namespace weft
