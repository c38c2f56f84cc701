#pragma once

#include "checkpoint/after_save.hpp"
#include "checkpoint/save_folder.hpp"
#include "train/solver.hpp"

namespace weft {

// Saves a run's checkpoints, so that a kill at any moment leaves the earlier ones whole. All member functions but
// poll() are collective.
class Saver {
 public:
  Saver(const SaveOptions& options, const Mesh& mesh);

  const SaveFolder& folder() const { return folder_; }

  // Writes a file with the `kept` names and, unless the header is `without_last`, the last checkpoint. They are two
  // files, so that harm to one leaves the other. If that makes no name, it gets one from its update.
  void save(CheckpointHeader& header, const Tokenizers& tokenizers, Solver& solver, std::vector<std::string> kept);

  // Keeps --after-save going, and removes old checkpoints once it has succeeded on the newest.
  void poll();

  // Waits for --after-save. Returns whether its latest run succeeded on every host.
  bool finish();

 private:
  const SaveOptions& options_;
  const Mesh& mesh_;
  SaveFolder folder_;
  std::optional<AfterSave> after_save_;
  std::optional<Progress> unpruned_;  // of a save whose surplus is still there
};

}  // namespace weft
