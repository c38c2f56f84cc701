#include "resume/choice.hpp"

#include <cmath>

#include "checkpoint/migration.hpp"
#include "core/text.hpp"
#include "resume/decay.hpp"
#include "resume/turn.hpp"
#include "run/update.hpp"

namespace weft {
namespace {

using Source = LaunchDecision::Source;

void forget_scores(Progress& progress) {
  progress.best_score = progress.best_saved_score = std::nullopt;
  progress.stale_validations = 0;
  ++progress.scoring;
}

void forget_levels(Progress& progress) {
  progress.loss_trend = progress.norm_trend = {};
  progress.spikes.lowest = 0;
}

// A launch that does not validate measures nothing, and so changes nothing.
std::vector<std::string> measure_changes(const CheckpointHeader& before, const CheckpointHeader& fresh) {
  if (fresh.measure.empty()) return {};
  const Measure now = migration::with_stand_ins(fresh.measure, fresh);
  std::vector<std::string> changes;
  for (const auto& [what, value] : before.measure) {
    if (now.contains(what) && now.at(what) != value) changes.push_back(what);
  }
  return changes;
}

class Launch {
 public:
  Launch(const TrainOptions& options, const LaunchFacts& facts)
      : options_(options), facts_(facts), fresh_(facts.fresh), requests_(options, facts) {}

  LaunchDecision decide() {
    header_ = fresh_;
    choose_source();
    if (before_ != nullptr) {
      refuse_other_languages();
      refuse_other_model();
      if (facts_.newest) refuse_other_experiment(*facts_.newest);
      carry_over();
      rescale_position();
      find_best_score();
    }
    requests_.record(header_);
    apply_requests();
    follow_turn(options_, requests_, before_, header_);
    if (before_ != nullptr && !decision_.resets_optimizer)
      refuse_moved_decay(options_, *before_, path_, facts_.folders);
    if (before_ != nullptr && ending_flag(options_, Schedule::of(options_.schedule), progress_) != nullptr)
      refuse_idle_changes();
    decision_.has_new_requests = !requests_.to_do().empty();
    decision_.is_saved = decision_.source == Source::newest && !decision_.has_new_requests &&
                         std::ranges::all_of(facts_.folders, [&](const FolderView& each) { return is_current(each); });
    return decision_;
  }

 private:
  template <class... Args>
  void note(fmt::format_string<Args...> format, Args&&... args) {
    decision_.log.push_back({fmt::format(format, std::forward<Args>(args)...)});
  }
  template <class... Args>
  void warn(fmt::format_string<Args...> format, Args&&... args) {
    decision_.log.push_back({fmt::format(format, std::forward<Args>(args)...), true});
  }

  template <class Visit>
  void for_each_save(const Visit& visit) const {
    for (const FolderView& folder : facts_.folders) {
      for (const SavedFile& file : folder.files) {
        if (file.save && file.save->run_id == header_.run_id) visit(folder, file);
      }
    }
  }

  void choose_source() {
    const std::optional<SaveLocation> newest = newest_save(facts_.folders);
    if (newest) path_ = newest->path();
    if (requests_.is_new(kRestoreRequest)) {
      const RestoreFile& restore = *facts_.restore;
      if (!restore.header) throw InputError("{}", restore.fault);
      if (newest && !options_.save.no_save && facts_.newest->run_id != restore.header->run_id) {
        throw InputError("--restore-file {} belongs to another run than {}. Choose a new --save-dir.", restore.path,
                         path_);
      }
      decision_.source = Source::restore_file;
      before_ = &*restore.header;
      path_ = restore.path;
    } else if (newest) {
      decision_.source = Source::newest;
      before_ = &*facts_.newest;
    } else {
      refuse_damage();
    }
  }

  void refuse_damage() const {
    for (const FolderView& folder : facts_.folders) {
      if (folder.files.empty()) continue;
      throw InputError("{} No whole checkpoint is left in {} on {}. Restore one, or empty the folder to start again.",
                       folder.files.front().fault, folder.path, folder.host);
    }
  }

  // A run that branches off may mix other pairs, but the tokens are part of the model.
  void refuse_other_languages() const {
    if (before_->option("lang-pairs").empty() && fresh_.option("lang-pairs").empty()) return;
    OptionValues now;
    const auto take = [&](std::initializer_list<const char*> flags) {
      for (const char* flag : flags) now[flag] = fresh_.option(flag);
    };
    take({"langs", "lang-tok-style", "encoder-langtok", "decoder-langtok"});
    if (facts_.newest) take({"lang-pairs", "sampling-method", "sampling-temperature", "virtual-data-size"});
    const bool is_same_run = facts_.newest && facts_.newest->run_id == before_->run_id;
    const std::vector<std::string> changes = option_changes((is_same_run ? *facts_.newest : *before_).options, now);
    if (changes.empty()) return;
    throw InputError(
        "cannot resume from {}, because its languages would change: {}. Give the former options, or choose another "
        "--save-dir for a new run, with --finetune-from-model if it is to start from this one.",
        path_, join(changes, "; "));
  }

  void refuse_other_model() const {
    const std::vector<std::string> changes = model_changes(before_->model, fresh_.model);
    const uint64_t before = before_->tokenizer_digest;
    const bool has_other_ids = before != fresh_.tokenizer_digest && before != 0 && fresh_.tokenizer_digest != 0;
    const std::string start = before_->option("finetune-from-model");
    if (changes.empty() && has_other_ids && !start.empty() && options_.finetune_from_model.empty()) {
      throw InputError(
          "cannot resume from {}, whose tokenizer is not that of {}. Give --finetune-from-model {} as before, even if "
          "that has gone.",
          path_, options_.data.data.string(), start);
    }
    if (!changes.empty()) {
      throw InputError(
          "cannot resume from {}, because the model would change: {}. Give the former options, or choose "
          "another --save-dir for a new run.",
          path_, join(changes, "; "));
    }
    if (fresh_.source_lang != fresh_.target_lang && fresh_.source_lang == before_->target_lang &&
        fresh_.target_lang == before_->source_lang) {
      throw InputError(
          "cannot resume from {0}, which translates the other way. Give -s {2} -t {1}, or choose another "
          "--save-dir for a new run.",
          path_, fresh_.source_lang, fresh_.target_lang);
    }
    if (has_other_ids) {
      throw InputError(
          "cannot resume from {}, because {} was made with another dictionary or tokenizer. Prepare it with "
          "the same --bpe and --srcdict.",
          path_, options_.data.data.string());
    }
  }

  void refuse_other_experiment(const CheckpointHeader& run) const {
    if (run.run_id != before_->run_id) return;  // a trial with --no-save
    const std::string folder = options_.save.save_dir.string();
    if (run.options.contains("seed") && run.option("seed") != fresh_.option("seed")) {
      throw InputError(
          "{} holds a run with --seed {}, not {}. Choose another --save-dir for a new run, with --restore-file if it "
          "is to branch off this one. To carry this one on, give its seed.",
          folder, run.option("seed"), fresh_.option("seed"));
    }
    const StartModel& before = run.start_model;
    const StartModel& now = fresh_.start_model;
    if (now.place == 0) return;
    const bool is_same_path = now.place == before.place || is_spelt_as_before(facts_, "finetune-from-model");
    const bool same = now.weights != 0 && before.weights != 0 ? now.weights == before.weights : is_same_path;
    if (same) return;
    throw InputError(
        "{} holds a run that started from {}, not from --finetune-from-model {}{}. Choose another --save-dir for a "
        "new run. To carry this one on, give the model that it started from, or leave the flag out.",
        folder, before.place == 0 ? "random weights" : "other weights", options_.finetune_from_model.string(),
        now.weights == 0 ? ", which is not there" : "");
  }

  // Takes the run's place from the checkpoint, and tells the user all that differs from then.
  void carry_over() {
    const CheckpointHeader& before = *before_;
    if (before.is_of_muon() && !fresh_.is_of_muon() && !requests_.is_new("--reset-optimizer")) {
      throw InputError(
          "{} was trained by Muon, which keeps no second moments for --optimizer {}. Give --optimizer muon, or "
          "--reset-optimizer to go on from its weights with a new warm-up.{}",
          path_, fresh_.option("optimizer"),
          options_.restart.reset_optimizer ? " The run has done that once. To repeat it, first save once without it."
                                           : "");
    }
    progress_ = before.progress;
    header_.lineage = before.lineage;
    header_.work_without_lineage = before.work_without_lineage;
    // No flag sets it, so the run goes on as it began.
    header_.model.decoder.embedding.frozen_id = before.model.decoder.embedding.frozen_id;
    if (facts_.newest && facts_.newest->run_id == before.run_id) {
      header_.run_id = before.run_id;
      header_.returns = facts_.newest->returns + (decision_.source == Source::restore_file ? 1 : 0);
      const StartModel& start = facts_.newest->start_model;
      if (header_.start_model.weights == 0) header_.start_model = start;
    }
    if (header_.measure.empty()) header_.measure = before.measure;
    if (header_.tokenizer_digest == 0) header_.tokenizer_digest = before.tokenizer_digest;

    note("resuming from {} (update {}, epoch {})", path_, progress_.updates, progress_.epoch);
    for (const std::string& change : option_changes(before.options, fresh_.options)) note("changed: {}", change);
    if (before.program != fresh_.program) note("changed: Weft was {}, now {}", before.program, fresh_.program);
    if (const bool mixes = !options_.data.data_weights.empty(); mixes == before.option("data-weights").empty()) {
      warn("changed: the run {} by --data-weights. The order of its samples is new, so some may be repeated early.",
           mixes ? "now mixes its corpora" : "no longer mixes its corpora");
    } else if (before.data_digest != fresh_.data_digest) {
      warn("changed: {} holds other tokens than before", options_.data.data.string());
    }
    if (fresh_.start_model.place != 0 && !fresh_.model.tuning.is_partial())
      note("--finetune-from-model is not used, since the run has begun");
    for (const std::string& request : requests_.done()) {
      if (request == "--reset-lr-scheduler" && options_.schedule.lr_scheduler == "wsd") {
        note("--reset-lr-scheduler is still given, so the decay may move and the rate jump");
      } else {
        note("already done, and not done again: {}. To repeat it, change a value, or first save once without it.",
             request);
      }
    }
    if (options_.backend.dtype != DType::f16 || before.option("fp16") != "true")
      progress_.loss_scale = fresh_.progress.loss_scale;
    // A loss of another kind has another level, and that is no spike.
    const auto has_changed = [&](const char* flag) { return before.option(flag) != fresh_.option(flag); };
    const auto has_switched = [&](const char* flag) {
      return (before.option(flag) == "true") != (fresh_.option(flag) == "true");
    };
    if (before.data_digest != fresh_.data_digest || has_switched("isolate-documents") ||
        has_switched("no-isolate-documents") ||
        std::ranges::any_of(
            std::array{"label-smoothing", "sentence-avg", "tokens-per-sample", "sample-break-mode", "data-weights"},
            has_changed))
      forget_levels(progress_);
    if (decision_.source == Source::newest) warn_of_other_branches();
  }

  // A host that is merely behind has no later save beside its last checkpoint.
  void warn_of_other_branches() {
    const SaveRecord own = SaveRecord::of(*before_);
    for_each_save([&](const FolderView& folder, const SavedFile& file) {
      if (file.name != kLastCheckpoint || file.save->lineage.id == own.lineage.id || before_->without_last) return;
      const bool has_newest = std::ranges::any_of(
          folder.files, [&](const SavedFile& other) { return other.save && other.save->lineage.id == own.lineage.id; });
      if (!has_newest && own.descends_from(*file.save)) return;
      warn(
          "{0}/{1} on {2} holds update {3}, and is not the run's newest save. To go on from it, give --restore-file "
          "{0}/{1}.",
          folder.path, file.name, folder.host, file.save->updates);
    });
  }

  void rescale_position() {
    const Progress& now = fresh_.progress;
    const DataOptions& data = options_.data;
    if (data.batches_per_update || data.tokens_per_update || requests_.is_new("--reset-optimizer")) {
      progress_.batches_per_update = now.batches_per_update;
    } else if (progress_.batches_per_update != now.batches_per_update) {
      note(
          "the run keeps its {} micro-batches per update, whatever the ranks and --update-freq. To change that, "
          "give --batches-per-update.",
          progress_.batches_per_update);
    }
    if (progress_.epoch_batches == now.epoch_batches) return;
    if (data.data_weights.empty()) {
      warn(
          "an epoch now has {} micro-batches, not {}. Training goes on from the same fraction of it, so some "
          "samples of this epoch may be repeated or left out.",
          now.epoch_batches, progress_.epoch_batches);
    } else {
      note("changed: an epoch has {} micro-batches, not {}", now.epoch_batches, progress_.epoch_batches);
    }
    const double done = static_cast<double>(progress_.batch) / static_cast<double>(progress_.epoch_batches);
    progress_.batch = std::llround(done * static_cast<double>(now.epoch_batches));
    progress_.epoch_batches = now.epoch_batches;
  }

  // The best score is that of the best file that any host still has.
  void find_best_score() {
    if (const std::vector<std::string> changes = measure_changes(*before_, fresh_); !changes.empty()) {
      if (progress_.best_score)
        note("the best score and the patience used are forgotten, since {} has changed", join(changes, " and "));
      return forget_scores(progress_);
    }
    if (options_.save.no_save) return;
    const SaveRecord own = SaveRecord::of(*before_);
    std::optional<double> best;
    for_each_save([&](const FolderView&, const SavedFile& file) {
      const SaveRecord& save = *file.save;
      if (!save.score || !save.is_scored_like(own) || !own.descends_from(save)) return;
      if (own.is_better(*save.score, best)) best = save.score;
    });
    if (best == progress_.best_saved_score) return;
    // In such a run, a file with another score may have measured something else.
    if (migration::applies_to(*before_)) {
      best.reset();
      ++progress_.scoring;
    }
    if (progress_.best_saved_score) {
      note("the best score was {:.3f}, and that of the checkpoints at hand is {}", *progress_.best_saved_score,
           best ? fmt::format("{:.3f}", *best) : "none, so the next validation gives the best");
    }
    progress_.best_saved_score = best;
  }

  void apply_requests() {
    if (requests_.to_do().empty()) return;
    note("done once, as the run starts: {}", join(requests_.to_do(), " "));
    progress_.validation_pending = false;
    if (requests_.is_new("--reset-optimizer")) {
      decision_.resets_optimizer = true;
      progress_.updates_before_reset += std::exchange(progress_.updates, 0);
      progress_.loss_scale = fresh_.progress.loss_scale;
    }
    if (requests_.is_new("--reset-lr-scheduler") && options_.schedule.lr_scheduler != "wsd")
      note("--reset-lr-scheduler: the rate always follows from the flags and the update count alone");
    if (requests_.is_new("--reset-dataloader")) {
      progress_.epoch = 1;
      progress_.batch = 0;
      progress_.corpora.clear();
    }
    if (requests_.is_new("--reset-meters") || requests_.is_new("--reset-optimizer")) {
      forget_scores(progress_);
      forget_levels(progress_);
    }
    const int64_t skipped = requests_.is_new("--skip-updates") ? options_.restart.skip_updates : 0;
    for (int64_t update = 0; update < skipped; ++update) {
      const Update next = Update::after(progress_);
      next.mark_done(progress_);
      decision_.skipped_batches += next.batches.size();
    }
  }

  // Exit code 0 would say that this experiment has been run.
  void refuse_idle_changes() const {
    std::vector<std::string> changes = training_changes(options_, *before_, header_);
    if (std::ranges::count(measure_changes(*before_, fresh_), kValidationData) > 0)
      changes.emplace_back("the validation data has changed");
    if (before_->option("update-freq") != fresh_.option("update-freq") &&
        progress_.batches_per_update != fresh_.progress.batches_per_update) {
      changes.emplace_back("--update-freq has changed");
    }
    if (decision_.source == Source::newest && before_->start_model.place != 0 && fresh_.start_model.place == 0)
      changes.emplace_back("it started from --finetune-from-model");
    if (changes.empty()) return;
    throw InputError(
        "nothing would be trained: {} is at update {}, where this launch ends, but was trained otherwise ({}). "
        "Choose another --save-dir for a new run, or raise --max-update, --max-epoch or --patience to train on.",
        path_, progress_.updates, join(changes, "; "));
  }

  bool is_current(const FolderView& folder) const {
    const SaveRecord own = SaveRecord::of(*before_);
    bool has_newest = false;
    for (const SavedFile& file : folder.files) {
      if (!file.save) continue;
      if (!own.descends_from(*file.save) && !file.is_link && FileName(file.name).kind != FileName::Kind::users)
        return false;
      has_newest |= file.save->lineage.id == own.lineage.id &&
                    (options_.save.retention.no_last_checkpoints || file.name == kLastCheckpoint);
    }
    return has_newest;
  }

  const TrainOptions& options_;
  const LaunchFacts& facts_;
  const CheckpointHeader& fresh_;
  Requests requests_;
  const CheckpointHeader* before_ = nullptr;
  std::string path_;  // of that
  LaunchDecision decision_;
  CheckpointHeader& header_ = decision_.header;
  Progress& progress_ = header_.progress;
};

}  // namespace

LaunchDecision decide_launch(const TrainOptions& options, const LaunchFacts& facts) {
  return Launch(options, facts).decide();
}

const char* ending_flag(const TrainOptions& options, const Schedule& schedule, const Progress& progress) {
  const int64_t max_update = options.schedule.max_update;
  const int64_t patience = options.validation.patience;
  if (max_update > 0 && progress.updates >= max_update) return "--max-update";
  if (options.max_epoch > 0 && Update::after(progress).epoch > options.max_epoch) return "--max-epoch";
  if (patience > 0 && progress.stale_validations >= patience) return "--patience";
  const bool has_fallen = progress.updates >= schedule.warmup_updates &&
                          schedule.rate(progress.updates, progress.epoch + 1) <= options.stop_min_lr;
  return progress.end_of_epoch() && has_fallen ? "--stop-min-lr" : nullptr;
}

}  // namespace weft
