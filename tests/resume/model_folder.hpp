#pragma once

#include <map>
#include <memory>

#include "checkpoint/folder/retention.hpp"

// A save folder in memory, and the truth about its saves, which is kept apart from what their headers say.
namespace weft::test {

struct Experiment {
  int seed = 1;
  int start_model = 0;  // 0 is random weights
  int data = 1;
  int rate = 1;
  int measured = 1;  // the validation data and the criterion
};

struct Save {
  CheckpointHeader header;
  std::shared_ptr<const Save> parent;
  int run = 0;
  Experiment experiment;
  int command = 0;  // that made it
  int returns = 0;
  int64_t work = 0;
  int era = 0;  // scores may be compared only within one
  bool is_sound = true;
  int64_t harmed_at = 0;  // the work at which it last ceased to be

  bool descends_from(const Save& other) const {
    const Save* save = this;
    while (save != nullptr && save != &other) save = save->parent.get();
    return save != nullptr;
  }
};
using SavePointer = std::shared_ptr<const Save>;

struct ModelFolder {
  std::map<std::string, SavePointer> files;  // null for one that is damaged
  std::vector<SavePointer> aside;
  std::set<std::string> pending;

  std::vector<SavedFile> survey() const {
    std::vector<SavedFile> found;
    found.reserve(files.size());
    for (const auto& [name, save] : files)
      found.push_back(save ? SavedFile{name, SaveRecord::of(save->header)} : SavedFile{name, std::nullopt, "damaged"});
    return found;
  }

  std::vector<SavePointer> saves() const {
    std::vector<SavePointer> found;
    for (const auto& [name, save] : files) {
      if (save) found.push_back(save);
    }
    return found;
  }

  // As Keeper does with no kill: it publishes the save under these names, or with none it prunes.
  void carry_out(const RetentionOptions& options, const SavePointer& newest, const std::vector<std::string>& names,
                 const Soundness& soundness) {
    const FolderChanges changes =
        decide_retention(options, {survey(), SaveRecord::of(newest->header), names, {}, soundness});
    for (const auto& [from, to] : changes.preserve) files[to] = files.at(from);
    for (const std::string& name : changes.set_aside) aside.push_back(files.extract(name).mapped());
    for (const std::string& name : names) files[name] = newest;
    for (const auto& [from, to] : changes.link) files[to] = files.at(from);
    if (!names.empty()) return;
    for (const std::string& name : changes.remove) files.erase(name);
  }

  bool holds(const SavePointer& save) const {
    return std::ranges::count(saves(), save) + std::ranges::count(aside, save) > 0;
  }
};

}  // namespace weft::test
