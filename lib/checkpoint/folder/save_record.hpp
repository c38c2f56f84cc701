#pragma once

#include <optional>
#include <string>
#include <vector>

#include "checkpoint/header.hpp"

// What the decisions about a save folder know of it. Nothing here does I/O.
namespace weft {

// The part of a header by which saves are compared.
struct SaveRecord {
  static SaveRecord of(const CheckpointHeader& header);

  // Whether `other` is this save or an ancestor, and of the same run. Of saves without a lineage, one with more work
  // than the run went on from is another branch.
  bool descends_from(const SaveRecord& other) const {
    return other.run_id == run_id && lineage.includes(other.lineage.id) &&
           (other.has_lineage || other.work <= work_without_lineage);
  }

  // By this save's own metric, which need not be that of the launch.
  bool is_better(double one, std::optional<double> other) const {
    return !other || (maximizes ? one > *other : one < *other);
  }

  // Whether both scores measured the same thing. Both saves must lie in one lineage.
  bool is_scored_like(const SaveRecord& other) const { return scoring == other.scoring && metric == other.metric; }

  std::string run_id;
  Lineage lineage;
  bool has_lineage = true;
  int64_t work_without_lineage = 0;
  int64_t returns = 0;
  int64_t work = 0;
  int64_t updates = 0;
  int64_t epoch = 0;
  std::optional<double> score;
  int64_t scoring = 0;
  std::string metric;
  bool maximizes = false;
  bool by_clock = false;
  uint64_t data_digest = 0;
  std::string numbered_name;
  int64_t turns = 0;
  std::vector<int64_t> fallbacks{};
};

// A file that is named like a checkpoint, and has been read. An I/O error never leads to one.
struct SavedFile {
  std::string name;
  std::optional<SaveRecord> save;  // nothing if it is damaged, or from a later release
  std::string fault;               // which of the two
  bool is_newer_format = false;
  bool is_link = false;  // a symbolic one, or a folder: a name that keeps no save
};

// One of a job's distinct save folders.
struct FolderView {
  std::string path;
  std::string host;
  int group = 0;  // that can read it
  std::vector<SavedFile> files;
};

// For the ranks of one job only.
std::string to_message(const FolderView& folder);
FolderView folder_from_message(const std::string& text);

struct SaveLocation {
  std::string path() const { return folder->path + "/" + file->name; }

  const FolderView* folder = nullptr;
  const SavedFile* file = nullptr;
};

// The save that a run goes on from. Of branches that have parted, it is the one that the run last went back to, and
// else the one with the most work. Throws InputError if the folders hold several runs.
std::optional<SaveLocation> newest_save(const std::vector<FolderView>& folders);

}  // namespace weft
