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

  // Writes the last checkpoint, and a second file with the `kept` names, so that harm to one leaves the other. With
  // neither to write, it does nothing unless the state is `needed`. Returns whether it wrote.
  bool save(CheckpointHeader& header, const TokenizerSpec& tokenizer, Solver& solver, std::vector<std::string> kept,
            bool needed);

  void poll() { after_save_->poll(); }

  // Waits for --after-save. Returns whether its latest run succeeded on every host.
  bool finish();

 private:
  void settle();

  const SaveOptions& options_;
  const Mesh& mesh_;
  SaveFolder folder_;
  std::optional<AfterSave> after_save_;
  std::optional<Progress> unsettled_;  // of a save whose --after-save may still be running
  bool copied_ = true;
};

}  // namespace weft
