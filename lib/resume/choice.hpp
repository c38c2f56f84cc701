#pragma once

#include "checkpoint/folder/save_record.hpp"
#include "run/options.hpp"

// Where a launch starts from. Nothing here does I/O.
namespace weft {

// What --restore-file leads to.
struct RestoreFile {
  std::string path;
  uint64_t place = 0;  // as in Restored
  std::optional<CheckpointHeader> header;
  std::string fault;  // if there is none
};

struct LaunchFacts {
  // Of a run that these options and this data would begin. Its start model has no weights if the file is gone.
  CheckpointHeader fresh;
  std::vector<FolderView> folders;
  std::optional<CheckpointHeader> newest;  // of their newest_save()
  std::optional<RestoreFile> restore;
};

struct LaunchDecision {
  enum class Source { start_model, newest, restore_file };
  struct Line {
    std::string text;
    bool is_warning = false;
  };

  Source source = Source::start_model;
  CheckpointHeader header;      // from which the run's checkpoints go on
  int64_t skipped_batches = 0;  // by --skip-updates, which a mix of corpora has yet to pass over
  bool resets_optimizer = false;
  bool has_new_requests = false;
  bool goes_back = false;  // by itself; see way_back.hpp
  bool is_saved = false;   // every folder holds this state as its newest, and nothing that the run has left behind
  std::vector<Line> log;
};

// Throws InputError, with the cure, for a launch that is not the folder's run or that would only seem to train.
//
// A request that acts once (--restore-file, --skip-updates, --reset-*) is recorded in the checkpoints that follow it.
// The same command then carries on from those, so a requeued job does not go back again.
LaunchDecision decide_launch(const TrainOptions& options, const LaunchFacts& facts);

// The flag by which the run is over; null if it is not.
const char* ending_flag(const TrainOptions& options, const Schedule& schedule, const Progress& progress);

}  // namespace weft
