#include "resume/turn.hpp"

namespace weft {

std::vector<std::string> training_changes(const TrainOptions& options, const CheckpointHeader& before,
                                          const CheckpointHeader& now) {
  OptionValues training;
  for (const std::string& flag : options.training_flags) training[flag] = now.option(flag);
  std::vector<std::string> changes = option_changes(before.options, training);
  if (before.data_digest != now.data_digest) changes.emplace_back("the training data has changed");
  if (before.progress.batches_per_update != now.progress.batches_per_update) {
    changes.push_back(fmt::format("an update had {} micro-batches, now {}", before.progress.batches_per_update,
                                  now.progress.batches_per_update));
  }
  return changes;
}

void follow_turn(const TrainOptions& options, const Requests& requests, const CheckpointHeader* before,
                 CheckpointHeader& now) {
  Progress& progress = now.progress;
  const Course course{.turns = before != nullptr ? before->progress.course.turns + 1 : 0,
                      .since = progress.work(),
                      .skip_updates = requests.is_new("--skip-updates") ? options.restart.skip_updates : 0,
                      .reset_optimizer = requests.is_new("--reset-optimizer"),
                      .reset_dataloader = requests.is_new("--reset-dataloader"),
                      .reset_meters = requests.is_new("--reset-meters")};
  const bool is_asked = course.skip_updates > 0 || course.reset_optimizer || course.reset_dataloader ||
                        course.reset_meters || requests.is_new(kRestoreRequest);
  const bool has_changes = before == nullptr || !training_changes(options, *before, now).empty();
  if (!is_asked && !has_changes) return;
  progress.course = course;
  progress.audited_work = progress.work();
  progress.suspects = {};
  // A branch that only repeats the run passes over the same batches. Elsewhere their places may hold other text.
  Rewinds& rewinds = progress.rewinds;
  rewinds = has_changes ? Rewinds{} : Rewinds{rewinds.not_finite, rewinds.blamed, rewinds.returns};
}

}  // namespace weft
