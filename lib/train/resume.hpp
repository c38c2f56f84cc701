#pragma once

#include "checkpoint/finder.hpp"
#include "checkpoint/save_folder.hpp"
#include "train/solver.hpp"
#include "train/training_data.hpp"

namespace weft {

// Decides where a run starts from, and puts it there. All member functions are collective.
//
// A one-off request (--restore-file, --skip-updates, --reset-*) is recorded in the checkpoints that follow it. The same
// command then carries on from those, so a requeued job does not go back again.
class Resume {
 public:
  // Only finds the checkpoint, and refuses one that the options do not fit. `folder` is null with --no-save.
  Resume(const TrainOptions& options, const TrainingData& data, const Mesh& mesh, const SaveFolder* folder);

  // What the run keeps from its first start.
  int64_t batches_per_update() const;
  BackendOptions backend_options() const;

  // Fills the solver's weights and moments. Returns the header that the run's checkpoints go on from.
  CheckpointHeader start(Solver& solver, int threads);

  // Whether the save folder already holds the state that start() gave.
  bool is_saved() const { return found_ && new_requests_.empty(); }

 private:
  void choose();
  void refuse_changes(const FoundCheckpoint& found) const;
  void load(Solver& solver);
  void start_afresh(Solver& solver) const;
  void carry_over(CheckpointHeader& header) const;
  void apply_requests(Progress& progress, Solver& solver) const;
  bool is_new(const std::string& flag) const;

  const TrainOptions& options_;
  const TrainingData& data_;
  const Mesh& mesh_;
  const SaveFolder* folder_;
  Path restore_file_;
  std::vector<std::string> requests_;
  std::vector<std::string> new_requests_;
  CheckpointFinder finder_;
  std::optional<FoundCheckpoint> found_;
  bool starts_new_run_ = true;  // the save folder holds nothing of this run
};

}  // namespace weft
