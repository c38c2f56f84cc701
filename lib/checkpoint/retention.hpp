#pragma once

#include <string>
#include <vector>

#include "checkpoint/header.hpp"
#include "core/file.hpp"

// Which names a checkpoint gets, and which old ones go: fairseq's rules.
namespace weft {

inline constexpr const char* kLastCheckpoint = "checkpoint_last.h5";

// fairseq's flags of the same names. A negative number to keep means all.
struct RetentionOptions {
  int64_t save_interval = 1;
  int64_t save_interval_updates = 0;
  int64_t keep_interval_updates = -1;
  int64_t keep_interval_updates_pattern = -1;
  int64_t keep_last_epochs = -1;
  int64_t keep_best_checkpoints = -1;
  bool no_epoch_checkpoints = false;
  bool no_last_checkpoints = false;
  std::string best_checkpoint_metric = "loss";
  bool maximize_best_checkpoint_metric = false;

  bool is_better(double score, std::optional<double> best) const {
    return !best || (maximize_best_checkpoint_metric ? score > *best : score < *best);
  }
};

// "checkpoint_EPOCH_UPDATE.h5"
std::string update_name(const Progress& progress);

// The names besides the last checkpoint's. `score` is that of a validation of these very weights.
std::vector<std::string> kept_names(const RetentionOptions& options, const Progress& progress,
                                    std::optional<double> score);

// The files of the folder that the --keep-* flags no longer cover. Those numbered beyond `progress`, which a reset
// has left, are neither counted nor listed.
std::vector<Path> surplus_checkpoints(const RetentionOptions& options, const Progress& progress, const Path& folder);

// Every file of the folder that is named like a checkpoint.
std::vector<Path> checkpoints_in(const Path& folder);

}  // namespace weft
