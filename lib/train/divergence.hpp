#pragma once

#include "checkpoint/header.hpp"
#include "run/options.hpp"
#include "telemetry/metrics.hpp"
#include "train/solver.hpp"

namespace weft {

// The error with which a run stops for divergence, unless it rewinds.
struct Diverged : SharedError {
  Diverged(const std::string& message, std::string what) : SharedError(message, false), symptom(std::move(what)) {}

  std::string symptom;
  std::optional<Progress> before;  // if the error has left its mark on the run's
  std::optional<Update> failed;    // if the batches of this update may be all that is wrong
  Verdict verdict = Verdict::not_compared;
};

// What becomes of a run whose numbers go wrong. All ranks see the same numbers, so its errors are Diverged.
class DivergenceWatch {
 public:
  DivergenceWatch(const TrainOptions& options, Progress& progress) : options_(options), progress_(progress) {}

  // After an update that was not finite. In fp16 it lowers the loss scale while it can, and otherwise it throws.
  void skip_or_fail(const UpdateResult& result);

  // After any other update. Returns whether it spiked.
  bool warn_of_spike(const UpdateRecord& record);

  void check_validation(double loss);

 private:
  // Weights that give no finite loss are saved, but the checkpoint before them must stay.
  [[noreturn]] void fail(Diverged error);

  const TrainOptions& options_;
  Progress& progress_;
  int overflows_at_threshold_ = 0;  // in a row
};

}  // namespace weft
