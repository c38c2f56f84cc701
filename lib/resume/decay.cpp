#include "resume/decay.hpp"

#include <algorithm>
#include <cstdlib>

#include "core/log.hpp"

namespace weft {
namespace {

struct Decay {
  int64_t length = 0;  // 0 if there is none
  int64_t end = 0;

  // The last update at the full rate. A decay's first update still has that.
  int64_t last_stable() const { return length == 0 ? INT64_MAX : end - length + 1; }
  bool operator==(const Decay&) const = default;
};

Decay decay_of(const CheckpointHeader& header) {
  if (header.option("lr-scheduler") != "wsd") return {};
  const auto count = [&](const char* flag) {
    return std::max<int64_t>(std::strtoll(header.option(flag).c_str(), nullptr, 10), 0);
  };
  return {count("decay-updates"), count("max-update")};
}

// The newest save that `header` descends from, of at most this many updates.
std::string ancestor_up_to(int64_t updates, const CheckpointHeader& header, const std::vector<FolderView>& folders) {
  const SaveRecord own = SaveRecord::of(header);
  std::string path = fmt::format("and a checkpoint of update {} or before", updates);
  int64_t newest = -1;
  for (const FolderView& folder : folders) {
    for (const SavedFile& file : folder.files) {
      if (!file.save || !own.descends_from(*file.save)) continue;
      if (file.save->updates > updates || file.save->updates <= newest) continue;
      newest = file.save->updates;
      path = fmt::format("{}/{}", folder.path, file.name);
    }
  }
  return path;
}

}  // namespace

void refuse_moved_decay(const TrainOptions& options, const CheckpointHeader& before, const std::string& path,
                        const std::vector<FolderView>& folders) {
  if (options.schedule.lr_scheduler != "wsd" || options.restart.reset_lr_scheduler) return;
  const Decay then = decay_of(before);
  const Decay now{options.schedule.decay_updates.value_or(0), options.schedule.max_update};
  const int64_t done = before.progress.updates;
  const int64_t shared = std::min(then.last_stable(), now.last_stable());
  if (then == now || done <= shared) return;
  const std::string cause =
      done > then.last_stable()
          ? fmt::format("its decay has begun. To carry it on, give --max-update {} --decay-updates {}", then.end,
                        then.length)
          : fmt::format("the new decay would have begun before it. To decay from here, give --max-update {}",
                        done + now.length);
  throw InputError(
      "the rate would jump: {} is at update {}, and {}. To end as these flags say, give a new --save-dir, with "
      "--restore-file {}. To accept the jump, give --reset-lr-scheduler.",
      path, done, cause, ancestor_up_to(shared, before, folders));
}

void warn_of_short_epochs(const TrainOptions& options, const Progress& progress) {
  if (options.max_epoch < progress.epoch) return;
  const int64_t rest = ceil_div(progress.epoch_batches - progress.batch, progress.batches_per_update);
  const int64_t in_epoch = ceil_div(progress.epoch_batches, progress.batches_per_update);
  const int64_t epochs = options.max_epoch - progress.epoch;
  if (epochs > options.schedule.max_update / in_epoch || rest + epochs == 0) return;
  warn_of_unfinished_decay(options, progress.updates + rest + epochs * in_epoch, "--max-epoch");
}

void warn_of_unfinished_decay(const TrainOptions& options, int64_t updates, const char* flag) {
  const ScheduleOptions& schedule = options.schedule;
  if (schedule.lr_scheduler != "wsd" || schedule.decay_updates <= 0 || updates >= schedule.max_update) return;
  log::warn(
      "{} ends the run at update {}, but wsd's decay is over only at --max-update {}, and the loss falls most in the "
      "decay. To finish it, run again without that flag.",
      flag, updates, schedule.max_update);
}

}  // namespace weft
