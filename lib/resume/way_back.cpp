#include "resume/way_back.hpp"

#include "resume/blame.hpp"
#include "resume/requests.hpp"

namespace weft {
namespace {

using Cause = WayBack::Cause;

std::vector<FolderView> ancestors_until(int64_t work, const WayBack& way, std::vector<FolderView> folders) {
  const SaveRecord left = SaveRecord::of(way.from);
  for (FolderView& folder : folders) {
    std::erase_if(folder.files, [&](const SavedFile& file) {
      return !file.save || !left.descends_from(*file.save) || file.save->work > work;
    });
  }
  return folders;
}

// It was made on the course, or is the one from which the course began.
bool is_on_course(const SaveRecord& save, const WayBack& way) {
  const Course& course = way.from.progress.course;
  return save.turns == course.turns || (save.turns + 1 == course.turns && save.work == course.since);
}

bool has_save_on(const WayBack& way, const LaunchFacts& facts) {
  const std::vector<FolderView> folders = ancestors_until(way.work, way, facts.folders);
  const std::optional<SaveLocation> newest = newest_save(folders);
  return newest && is_on_course(*newest->file->save, way);
}

bool began_at_restore_file(const WayBack& way, const LaunchFacts& facts) {
  if (!facts.restore || !facts.restore->header) return false;
  const SaveRecord save = SaveRecord::of(*facts.restore->header);
  return save.lineage.id == way.from.restored.save && save.work <= way.work && is_on_course(save, way);
}

std::optional<SaveRecord> earliest_on_course(const WayBack& way, const LaunchFacts& facts) {
  std::optional<SaveRecord> earliest;
  for (const FolderView& folder : ancestors_until(INT64_MAX, way, facts.folders)) {
    for (const SavedFile& file : folder.files) {
      if (is_on_course(*file.save, way) &&
          (!earliest || file.save->lineage.id.saved_at < earliest->lineage.id.saved_at))
        earliest = file.save;
    }
  }
  return earliest;
}

// A run that has come from other hosts with only its last checkpoint does not give up all its work unasked. Retention
// keeps the first save while the run may have to go back behind it, so a young run is known by that one.
bool can_begin_again(const WayBack& way, const LaunchFacts& facts) {
  if (began_at_restore_file(way, facts)) return true;
  const bool has_start_model = (way.from.start_model.place == 0) == (facts.fresh.start_model.place == 0);
  if (way.from.progress.course.turns > 0 || !has_start_model) return false;
  if (way.work == 0) return true;
  const std::optional<SaveRecord> earliest = earliest_on_course(way, facts);
  return !earliest || earliest->lineage.parent.empty();
}

// Those with which the course began, if the run is to begin it again, and those that a user has added after a fault.
RestartOptions requests_on(const WayBack& way, bool begins_course, const TrainOptions& options,
                           const LaunchFacts& facts) {
  const Course course = begins_course ? way.from.progress.course : Course{};
  const Requests requests(options, facts);
  const auto is_new = [&](const char* flag) { return way.cause == Cause::fault && requests.is_new(flag); };
  return {.skip_updates = course.skip_updates + (is_new("--skip-updates") ? options.restart.skip_updates : 0),
          .reset_optimizer = course.reset_optimizer || is_new("--reset-optimizer"),
          .reset_lr_scheduler = options.restart.reset_lr_scheduler,
          .reset_dataloader = course.reset_dataloader || is_new("--reset-dataloader"),
          .reset_meters = course.reset_meters || is_new("--reset-meters")};
}

LaunchDecision::Line fault_notice(const WayBack& way, bool to_start) {
  return {fmt::format("a rank may have computed wrongly after update {}, so the run goes back from update {}{}",
                      way.last_update(), way.from.progress.updates, to_start ? " to its start" : ""),
          true};
}

}  // namespace

void set_fallbacks(const TrainOptions& options, bool has_ended, CheckpointHeader& header) {
  Progress& progress = header.progress;
  header.fallbacks.clear();
  if (has_ended) {
    progress.audited_work = progress.work();
    return;
  }
  if (progress.audited_work < progress.work()) header.fallbacks.push_back(progress.audited_work);
  if (options.on_divergence == OnDivergence::rewind) header.fallbacks.push_back(furthest_rewind(progress));
}

std::optional<WayBack> way_back_from(const std::vector<Fault>& faults, const LaunchFacts& facts,
                                     const LaunchDecision& decision) {
  if (decision.source != LaunchDecision::Source::newest) return std::nullopt;
  std::optional<WayBack> way;
  for (const Fault& fault : faults) {
    if (!fault.taints(SaveRecord::of(*facts.newest)) || (way && way->work <= fault.sound)) continue;
    way = {Cause::fault, *facts.newest, std::max(fault.sound, facts.newest->progress.course.since)};
    way->from.progress.batches_per_update = decision.header.progress.batches_per_update;
    way->from.requests = decision.header.requests;
    way->from.restored = decision.header.restored;
  }
  return way;
}

std::vector<FolderView> folders_on(const WayBack& way, const LaunchFacts& facts) {
  return ancestors_until(has_save_on(way, facts) ? way.work : -1, way, facts.folders);
}

bool is_open(const WayBack& way, const LaunchFacts& facts) {
  return has_save_on(way, facts) || can_begin_again(way, facts);
}

// It is the launch that the run would have had if it had stopped at the earlier state.
LaunchDecision decide_return(const TrainOptions& options, const LaunchFacts& facts, const WayBack& way,
                             const std::optional<CheckpointHeader>& earlier) {
  const CheckpointHeader& left = way.from;
  if (!earlier && !can_begin_again(way, facts)) {
    throw InputError(
        "{} after update {}, and {} has no whole checkpoint from then or before. Give an older one as --restore-file, "
        "or a later one if you trust it.",
        way.cause == Cause::fault ? "a rank may have computed wrongly" : "the weights may have been harmed",
        way.last_update(), options.save.save_dir.string());
  }
  LaunchFacts then{facts.fresh, folders_on(way, facts), earlier};
  then.fresh.run_id = left.run_id;
  then.fresh.progress.batches_per_update = left.progress.batches_per_update;
  if (then.newest) then.newest->requests.clear();
  if (!earlier && began_at_restore_file(way, facts)) then.restore = facts.restore;
  const bool begins_course = !earlier || earlier->progress.course.turns != left.progress.course.turns;
  TrainOptions again = options;
  again.data.batches_per_update = left.progress.batches_per_update;
  again.restart = requests_on(way, begins_course, options, facts);

  LaunchDecision decision = decide_launch(again, then);
  decision.goes_back = true;
  decision.is_saved = false;
  CheckpointHeader& header = decision.header;
  header.requests = left.requests;
  header.restored = left.restored;
  header.returns = left.returns + 1;
  Progress& progress = header.progress;
  if (way.cause == Cause::fault) {
    progress.audited_work = progress.work();
    decision.log.insert(decision.log.begin(), fault_notice(way, !earlier));
  } else {
    progress.audited_work = std::max(progress.audited_work, std::min(left.progress.audited_work, progress.work()));
    progress.course = left.progress.course;
    progress.rewinds = left.progress.rewinds;
  }
  return decision;
}

}  // namespace weft
