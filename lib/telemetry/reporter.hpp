#pragma once

#include <optional>
#include <string>
#include <vector>

#include "checkpoint/folder/lease.hpp"
#include "core/activity.hpp"
#include "run/options.hpp"
#include "telemetry/metrics.hpp"
#include "telemetry/tensorboard.hpp"

namespace weft {

// The training log, in fairseq's `simple` or `json` shape, with a progress bar on a terminal. Rank 0 gives the same
// numbers to TensorBoard, if asked.
class Reporter {
 public:
  // Collective. `peak_tokens_per_second` is the rate at the devices' peak arithmetic, or 0 if that is not known.
  Reporter(const TrainOptions& options, double peak_tokens_per_second, const World& world, int64_t updates_done);

  void update(const UpdateRecord& record, const Progress& progress);
  void valid(const std::string& subset, const Totals& totals, double seconds, const Progress& progress);
  void choices(const ChoiceScores& scores, const Progress& progress);
  void end_epoch(const Progress& progress);

  // From the updates of this launch, with their share of validation and saving. A run with no end has no time left.
  Pace pace(const Progress& progress) const;

 private:
  using Fields = std::vector<std::pair<std::string, std::string>>;

  // Sums over a stretch of updates.
  struct Meter {
    Totals totals;
    ExpertLoad expert_load;
    int64_t updates = 0;
    int64_t clipped = 0;
    double gradient_norms = 0;
    double seconds = 0;

    void add(const UpdateRecord& record);
  };

  int64_t updates_left(const Progress& progress) const;
  Fields loss_fields(const Totals& totals) const;
  Fields training_fields(const Meter& meter, const Progress& progress) const;
  void write_interval(const Progress& progress);
  void write_summary(const std::string& tag, const Fields& fields, const Progress& progress);
  void write_events(const std::string& tag, const Fields& fields, const Progress& progress);
  void draw_bar(const Progress& progress) const;

  const TrainOptions& options_;
  double peak_tokens_per_second_;
  LogFormat format_;
  std::optional<TensorBoard> tensorboard_;
  UpdateRecord latest_;
  Meter launch_;
  Meter interval_;
  Meter epoch_;
  Meter recent_;  // since the bar was drawn
  Stopwatch wall_;
};

}  // namespace weft
