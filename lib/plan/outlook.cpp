#include "plan/outlook.hpp"

#include <cmath>
#include <limits>
#include <numeric>

#include "batch/batching.hpp"
#include "core/log.hpp"
#include "core/text.hpp"
#include "plan/planner.hpp"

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

double one_in(int64_t count) {
  return count > 0 ? 1 / static_cast<double>(count) : 0;
}

// The last checkpoint and the one being written, the spare of a save by the clock, and the best. All names of a save
// but the last share a second file, which is also written before an old one goes.
double unnumbered_files(const TrainOptions& options, bool has_numbered) {
  const bool validates = !options.validation.disable_validation;
  const int64_t best = validates ? std::max<int64_t>(1, options.save.retention.keep_best_checkpoints) : 0;
  const int spare = options.save.save_interval_minutes > 0 ? 1 : 0;
  return static_cast<double>(2 + spare + best + (validates || has_numbered ? 1 : 0));
}

// Audits and rewinds each keep a save to go back to, and the one that will take its place, unless all are kept anyway.
double fallback_files(const TrainOptions& options) {
  const RetentionOptions& keep = options.save.retention;
  const bool saves_for_score = !options.validation.disable_validation &&
                               (options.validation.validate_interval_updates > 0 || keep.save_interval > 1);
  const bool keeps_all = options.save.save_interval_minutes <= 0 && !saves_for_score && !keep.no_epoch_checkpoints &&
                         keep.keep_last_epochs <= 0 && keep.keep_interval_updates <= 0;
  if (keeps_all) return 0;
  return (options.audit_interval > 0 ? 2 : 0) + (options.on_divergence == OnDivergence::rewind ? 2 : 0);
}

}  // namespace

void check_update_size(const TrainOptions& options, const TrainingData& data, int ranks) {
  const BatchOptions& batches = options.data.batches;
  const BatchPlan& plan = *data.train().plan;
  const int64_t count = first_batches_per_update(RunShape(options, data).options.data, ranks);
  const int64_t most_tokens = count * plan.limits().tokens;
  const int64_t wanted = options.data.tokens_per_update.value_or(0);
  const bool has_one_length =
      !data.model.encoder && batches.break_mode == BreakMode::none && !batches.isolates(data.info());
  if (has_one_length && plan.size() > count && most_tokens < wanted - wanted / 10) {
    throw InputError(
        "--tokens-per-update is {}, but an update would have {}, in {} of {}. Give --required-batch-size-multiple 1, "
        "and a --batch-size in place of --max-tokens; or for this size, --batches-per-update {}.",
        format_count(wanted), format_count(most_tokens), count_of(count, "micro-batch"),
        count_of(plan.limits().sequences, "sample"), count);
  }
  if (const int64_t samples = trim_to_multiple(batches, batches.batch_size); samples != batches.batch_size) {
    log::warn(
        "--batch-size {} is rounded down to {}, as in fairseq. To keep it, give --required-batch-size-multiple 1.",
        batches.batch_size, samples);
  }
  if (most_tokens < wanted) {
    log::warn("an update has at most {} tokens, since micro-batches are smaller than their nominal size",
              format_count(most_tokens));
  }
}

Outlook::Outlook(const TrainOptions& options, int64_t batches_per_update, int64_t epoch_batches)
    : epoch_updates(ceil_div(epoch_batches, batches_per_update)) {
  constexpr double kNoEnd = std::numeric_limits<double>::infinity();
  const auto limit = [&](int64_t count) { return count > 0 ? static_cast<double>(count) : kNoEnd; };
  const double last_update =
      std::min(limit(options.schedule.max_update), limit(options.max_epoch) * limit(epoch_updates));
  if (last_update < 0x1p62) updates = std::llround(last_update);
  if (options.save.no_save) {
    checkpoints = 0;
    return;
  }

  const RetentionOptions& keep = options.save.retention;
  double numbered = 0;
  if (!keep.no_epoch_checkpoints) {
    double epochs = limit(options.max_epoch);
    if (epoch_updates > 0) epochs = last_update / limit(epoch_updates);
    if (epochs == kNoEnd && updates)
      epochs = static_cast<double>(std::max<int64_t>(1, keep.keep_last_epochs)) * limit(keep.save_interval);
    numbered += std::min(std::floor(epochs / limit(keep.save_interval)), limit(keep.keep_last_epochs));
    if (keep.keep_last_epochs <= 0) kept_per_update += one_in(epoch_updates) * one_in(keep.save_interval);
  }
  if (const int64_t interval = keep.save_interval_updates; interval > 0) {
    // Of these saves, one in `step` is kept for good.
    const int64_t pattern = std::max<int64_t>(0, keep.keep_interval_updates_pattern);
    const int64_t step = keep.keep_interval_updates > 0 ? pattern / std::gcd(interval, pattern) : 1;
    const double saves = std::floor(last_update / limit(interval));
    numbered += std::min(saves, limit(keep.keep_interval_updates) + (step > 0 ? std::floor(saves / limit(step)) : 0));
    kept_per_update += one_in(interval) * one_in(step);
  }
  kept_per_update = std::min(kept_per_update, 1.0);
  if (numbered < kNoEnd) checkpoints = numbered + unnumbered_files(options, numbered > 0) + fallback_files(options);
}

std::string idle_ranks_text(int64_t batches, int64_t epoch_batches, const std::vector<int>& mesh_ranks,
                            const Layout& layout) {
  const int at_once = layout.context_groups();
  if (batches % at_once == 0) return "";
  std::vector<int> idle;
  for (int rank = 0; rank < layout.ranks(); ++rank) {
    if (layout.context_group_of(mesh_ranks[rank]) >= batches % at_once) idle.push_back(rank);
  }
  const char* takers = at_once == layout.ranks() ? "ranks" : "context groups";
  const std::string who = fmt::format("{} {}", idle.size() == 1 ? "rank" : "ranks", runs_of(idle));
  const std::string cause =
      fmt::format("an update has {} for {} {}", count_of(batches, "micro-batch"), at_once, takers);
  const std::string cure = batches == epoch_batches
                               ? "Use smaller micro-batches, or fewer ranks."
                               : fmt::format("Give a --batches-per-update that the {} divide.", takers);
  const std::string when = batches < at_once ? "" : fmt::format(" for one of {} rounds", ceil_div(batches, at_once));
  return fmt::format("{}, which leaves {} idle{}. {}", cause, who, when, cure);
}

void warn_of_idle_ranks(const Progress& progress, const Mesh& mesh) {
  const int64_t batches = std::min(progress.batches_per_update, progress.epoch_batches);
  const std::string text =
      idle_ranks_text(batches, progress.epoch_batches, mesh.world().all().all_gather(mesh.rank()), mesh.layout());
  if (batches < mesh.layout().context_groups()) {
    log::warn("{}", text);
  } else if (!text.empty()) {
    log::info("{}", text);
  }
}

void warn_of_no_end(const TrainOptions& options, const Progress& progress, int64_t checkpoint_bytes,
                    double peak_updates_per_second) {
  constexpr double kShareOfPeak = 0.5;
  const bool has_patience = options.validation.patience > 0 && !options.validation.disable_validation;
  if (options.schedule.max_update > 0 || options.max_epoch > 0 || has_patience) return;
  // fairseq's recipes often have a --stop-min-lr that their schedule never reaches.
  constexpr int64_t kBeyondAnyRun = 100'000'000;
  if (Schedule::of(options.schedule).rate(kBeyondAnyRun, kBeyondAnyRun) <= options.stop_min_lr) return;
  const Outlook outlook(options, progress.batches_per_update, progress.epoch_batches);
  const double bytes_per_update = outlook.kept_per_update * static_cast<double>(checkpoint_bytes);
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
