#pragma once

#include "comm/mesh.hpp"
#include "core/activity.hpp"
#include "core/file.hpp"
#include "core/output.hpp"
#include "infer/tally.hpp"
#include "run/choice_scores.hpp"
#include "telemetry/expert_load.hpp"

namespace weft {

// What is reported of one update.
struct UpdateRecord {
  int64_t number = 0;
  int64_t epoch = 0;
  Totals totals;
  double gradient_norm = 0;
  bool clipped = false;
  double next_learning_rate = 0;  // fairseq logs the rate of the update to come
  double loss_scale = 1;
  double seconds = 0;
  int64_t replica_bytes = 0;
  int64_t experts = 0;  // in a block
};

// The metrics file: one JSON object a line, appended by rank 0. Every rank may call the functions.
class Metrics {
 public:
  Metrics(const Path& path, const World& world);  // collective; an empty path means no file

  void start(int64_t updates, const Layout& layout, int64_t parameters, const std::string& device,
             int64_t planned_peak_bytes);
  void update(const UpdateRecord& record);
  void valid(const std::string& subset, int64_t updates, const Totals& totals);
  void choices(const ChoiceScores& scores, int64_t updates);
  void end(int64_t updates, uint64_t weights_hash, int64_t peak_bytes);

 private:
  void write(const std::string& line);
  void write_expert_load(int64_t updates);

  std::optional<Output> file_;
  ExpertLoad expert_load_;  // since its last line

  // The seconds that earlier lines account for. Phases are timed over the process, which a rewind does not end.
  static inline std::array<double, kPhaseCount> phases_written_{};
};

}  // namespace weft
