#pragma once

#include "resume/blame.hpp"
#include "resume/way_back.hpp"
#include "run/training_data.hpp"
#include "train/divergence.hpp"
#include "train/saver.hpp"

namespace weft {

// Ends a Trainer. The next, in the same process, starts as a launch does, so all that a resume restores is restored.
struct GoingBack : std::exception {
  explicit GoingBack(WayBack to) : way(std::move(to)) {}

  WayBack way;
};

// --on-divergence rewind. All member functions are collective.
class Rewinder {
 public:
  // `saver` is null with --no-save. `launch` is what the launch was decided from.
  Rewinder(const TrainOptions& options, const TrainingData& data, const Mesh& mesh, Saver* saver, LaunchFacts launch,
           CheckpointHeader& run);

  // Moves the run past its next update, if that is one to pass over. Returns whether it was.
  bool pass_over();

  // Returns true if the run can go on from where it is, and false if it must stop. Otherwise it throws GoingBack.
  bool mend(const Diverged& divergence);

 private:
  bool can_take(const WayBack& way);
  void report(const Diverged& divergence, const Blame& blame) const;

  const TrainOptions& options_;
  const TrainingData& data_;
  const Mesh& mesh_;
  Saver* saver_;
  LaunchFacts launch_;
  CheckpointHeader& run_;
  Progress& progress_ = run_.progress;
};

}  // namespace weft
