#pragma once

#include "checkpoint/folder/finder.hpp"
#include "resume/way_back.hpp"
#include "run/training_data.hpp"
#include "train/saver.hpp"

namespace weft {

// Gathers what decide_launch() needs, and puts the run where that says. All member functions are collective.
class Resume {
 public:
  // Only decides, and so refuses a launch before its memory is taken. `saver` is null with --no-save. `rewind` is
  // given where the run has diverged in this process.
  Resume(const TrainOptions& options, const TrainingData& data, const Mesh& mesh, Saver* saver,
         std::optional<WayBack> rewind);

  // Not collective. start() decides anew if the checkpoint proves damaged.
  const LaunchDecision& decision() const { return decision_; }
  const LaunchFacts& facts() const { return facts_; }

  BackendOptions backend_options() const;

  // Not collective. Whether the run has reduced its gradients once in an update, if that has ever made a difference.
  std::optional<bool> reduced_once() const;

  // Fills the solver's weights and its optimizer's state. Returns the header that the run's checkpoints go on from.
  CheckpointHeader start(Solver& solver, int threads);

  // After start(): those of the checkpoint that the run goes on from, if there is one.
  std::optional<Tokenizers> saved_tokenizers() const;

 private:
  CheckpointHeader fresh_header() const;
  void decide();
  std::optional<FoundCheckpoint> open_newest(const WayBack* way = nullptr);
  bool rewinds() const { return way_ && way_->cause == WayBack::Cause::divergence; }
  bool go_back();                              // returns false if there is no cause to
  const CheckpointHeader* run_so_far() const;  // null for a new run
  void record_descent() const;
  uint64_t place_of(const Path& path) const;
  uint64_t weights_in(const Path& model, const std::optional<ModelDescription>& known) const;
  StartModel start_model_at(const Path& path) const;
  void load(Solver& solver);
  void load_replica_state(Solver& solver) const;
  void start_afresh(Solver& solver);

  const TrainOptions& options_;
  const TrainingData& data_;
  const Mesh& mesh_;
  Saver* saver_;
  Path restore_file_;
  Catalog unclaimed_;  // for --no-save
  CheckpointFinder finder_;
  LaunchFacts facts_;
  LaunchDecision decision_;
  std::optional<FoundCheckpoint> found_;
  std::optional<WayBack> way_;
};

}  // namespace weft
