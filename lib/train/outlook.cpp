#include "train/outlook.hpp"

#include <cmath>

#include "core/log.hpp"
#include "core/text.hpp"

namespace weft {
namespace {

// "2 to 5, 9"
std::string runs_of(const std::vector<int>& ranks) {
  std::vector<std::string> runs;
  for (size_t first = 0, last = 0; first < ranks.size(); first = ++last) {
    while (last + 1 < ranks.size() && ranks[last + 1] == ranks[last] + 1) ++last;
    runs.push_back(first == last ? std::to_string(ranks[first]) : fmt::format("{} to {}", ranks[first], ranks[last]));
  }
  return join(runs, ", ");
}

// Those that no flag removes again.
double kept_per_update(const RetentionOptions& keep, const Progress& progress) {
  const auto one_in = [](int64_t count) { return 1 / static_cast<double>(count); };
  double kept = 0;
  if (!keep.no_epoch_checkpoints && keep.keep_last_epochs <= 0)
    kept += one_in(ceil_div(progress.epoch_batches, progress.batches_per_update)) * one_in(keep.save_interval);
  if (keep.save_interval_updates > 0 && keep.keep_interval_updates <= 0) {
    kept += one_in(keep.save_interval_updates);
  } else if (keep.save_interval_updates > 0 && keep.keep_interval_updates_pattern > 0) {
    kept += one_in(std::max(keep.save_interval_updates, keep.keep_interval_updates_pattern));
  }
  return std::min(kept, 1.0);
}

}  // namespace

void warn_of_idle_ranks(const Progress& progress, const Mesh& mesh) {
  const int ranks = mesh.layout().ranks();
  const int64_t batches = std::min(progress.batches_per_update, progress.epoch_batches);
  if (batches % ranks == 0) return;
  const std::vector<int> seats = mesh.world().all().all_gather(mesh.seat());
  std::vector<int> idle;
  for (int rank = 0; rank < ranks; ++rank) {
    if (seats[rank] >= batches % ranks) idle.push_back(rank);
  }
  const std::string who = fmt::format("{} {}", idle.size() == 1 ? "rank" : "ranks", runs_of(idle));
  const std::string cause = fmt::format("an update has {} for {} ranks", count_of(batches, "micro-batch"), ranks);
  const char* cure = batches == progress.epoch_batches ? "Use smaller micro-batches, or fewer ranks."
                                                       : "Give a --batches-per-update that the ranks divide.";
  if (batches < ranks) {
    log::warn("{}, which leaves {} idle. {}", cause, who, cure);
  } else {
    log::info("{}, which leaves {} idle for one of {} rounds. {}", cause, who, ceil_div(batches, ranks), cure);
  }
}

void warn_of_no_end(const TrainOptions& options, const Progress& progress, int64_t checkpoint_bytes,
                    double peak_updates_per_second) {
  constexpr double kShareOfPeak = 0.5;
  constexpr double kSecondsInADay = 86400;
  const bool has_patience = options.validation.patience > 0 && !options.validation.disable_validation;
  if (options.schedule.max_update > 0 || options.max_epoch > 0 || has_patience || options.stop_min_lr >= 0) return;
  const double bytes_per_update =
      options.save.no_save ? 0
                           : kept_per_update(options.save.retention, progress) * static_cast<double>(checkpoint_bytes);
  std::string disk;
  if (bytes_per_update > 0) {
    const bool knows_speed = peak_updates_per_second > 0;
    const double bytes =
        bytes_per_update * (knows_speed ? kShareOfPeak * peak_updates_per_second * kSecondsInADay : 1000);
    disk = fmt::format(" Its checkpoints fill about {} of disk {}. See --keep-last-epochs and --keep-interval-updates.",
                       format_bytes(std::llround(std::min(bytes, 1e18))),
                       knows_speed ? "in a day, at half of the devices' peak speed" : "in 1,000 updates");
  }
  log::warn("this run has no end, since neither --max-update nor --max-epoch is given.{}", disk);
}

}  // namespace weft
