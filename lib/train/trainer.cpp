#include "train/trainer.hpp"

#include "checkpoint/checksum.hpp"
#include "core/log.hpp"
#include "core/text.hpp"
#include "health/recorder.hpp"
#include "health/script_state.hpp"
#include "health/stragglers.hpp"
#include "plan/advice.hpp"
#include "plan/forecast.hpp"
#include "plan/outlook.hpp"
#include "resume/decay.hpp"
#include "run/mixed_corpora.hpp"
#include "telemetry/network_watch.hpp"
#include "telemetry/reporter.hpp"
#include "telemetry/summary.hpp"
#include "train/allocation.hpp"
#include "train/auditor.hpp"
#include "train/divergence.hpp"
#include "train/resume.hpp"
#include "train/rewinder.hpp"
#include "train/saver.hpp"
#include "train/validation.hpp"

namespace weft {
namespace {

bool is_due(int64_t count, int64_t interval) {
  return interval > 0 && count % interval == 0;
}

Schedule agreed_schedule(const TrainOptions& options, const World& world) {
  std::optional<Schedule> schedule;
  world.together([&] { schedule = Schedule::of(options.schedule); });
  return *schedule;
}

Path metrics_path(const TrainOptions& options) {
  const bool by_default = options.log.metrics_file.empty() && !options.save.no_save;
  return by_default ? options.save.save_dir / "metrics.jsonl" : options.log.metrics_file;
}

// The loop around the solver's step: what is due after an update, and when the run is over.
class Trainer {
 public:
  Trainer(const TrainOptions& options, const World& world, const std::optional<WayBack>& rewind);
  Ending run();

 private:
  bool is_finished() const { return ending_flag(options_, schedule_, progress_) != nullptr; }
  uint64_t agreed_hash();
  bool train_and_save();
  bool train_to_the_end();
  bool update();
  Auditor::Next next_step() const;
  bool save_is_due() const;
  bool validate_and_save();
  bool validate(std::optional<double>& score);
  double record_splits(const std::vector<SplitScore>& results);
  void save(SaveRequest request);
  void save_after_failure();
  Ending finish(bool stopped);

  const TrainOptions& options_;
  const World& world_;
  Schedule schedule_;
  TrainingData data_;
  Planner planner_;
  Footprint plan_;
  Mesh mesh_;
  BatchFeed feed_;
  StopVote stop_;
  StragglerWatch stragglers_;
  NetworkWatch network_{options_, mesh_};
  Backend backend_;
  Allocation allocation_{options_, planner_, plan_, mesh_, backend_};
  Solver* solver_ = nullptr;
  std::optional<Saver> saver_;  // whose thread uses those above
  std::optional<Auditor> auditor_;
  std::optional<Metrics> metrics_;
  std::optional<Reporter> reporter_;
  CheckpointHeader run_;
  Progress& progress_ = run_.progress;
  DivergenceWatch divergence_{options_, progress_};
  std::optional<Rewinder> rewinder_;
  int64_t first_update_ = 0;  // the updates that were done before this launch
  SaveRequest due_;           // if the failure of the save before has kept it from being made
  bool unsaved_ = true;
  bool follows_rewind_;     // so this process has trained before
  bool went_back_ = false;  // and has not saved since, which sets aside what it has left
  bool stop_voted_ = false;
  bool save_voted_ = false;
  bool replicas_agree_ = true;
};

Ending Trainer::run() {
  stop_voted_ = stop_.agreed();
  if (is_finished() && !progress_.validation_pending)
    log::info("the run is already finished, at update {}", progress_.updates);
  bool stopped = false;
  try {
    stopped = !train_and_save();
  } catch (const SharedError&) {
    solver_->verify_state();  // if it has changed, then that is the cause to report, and nothing may be saved
    save_after_failure();
    record_end(progress_.updates, progress_.seconds, world_);
    throw;
  }
  return finish(stopped);
}

// Throws if the replicas differ. That does not tell which is wrong, but the guard may.
uint64_t Trainer::agreed_hash() {
  try {
    return weights_hash(solver_->model(), mesh_);
  } catch (const SharedError&) {
    solver_->verify_state();
    throw;
  }
}

// Both return false if the ranks chose to stop first.
bool Trainer::train_and_save() {
  if (std::exchange(went_back_, false)) save({});
  for (;;) {
    try {
      const bool ended = train_to_the_end();
      if (unsaved_) save({.blocks = true});
      if (saver_) saver_->wait();
      return ended;
    } catch (const Diverged& divergence) {
      if (!rewinder_->mend(divergence)) throw;
    }
  }
}

bool Trainer::train_to_the_end() {
  for (;;) {
    if (progress_.validation_pending && !validate_and_save()) return false;
    if (is_finished()) return true;
    if (save_voted_ && !stop_voted_) save({.by_clock = true});
    if (stop_voted_) return false;
    if (rewinder_->pass_over()) {
      unsaved_ = true;
    } else if (!update()) {
      return false;
    }
  }
}

Trainer::Trainer(const TrainOptions& options, const World& world, const std::optional<WayBack>& rewind)
    : options_(options),
      world_(world),
      schedule_(agreed_schedule(options, world)),
      data_(options, world),
      planner_(survey(world, options.backend)),
      plan_(choose_layout(planner_, {options, data_}, world)),
      mesh_(world, plan_.shard_size, options.context_parallel),
      feed_(*data_.train().plan),
      stop_(world, options.stop_time_hours * 3600),
      stragglers_(world, options.solver.expert_parallel > 1),
      follows_rewind_(rewind.has_value()) {
  world.together([&] { check_update_size(options, data_, world.size()); });
  if (!options.save.no_save) saver_.emplace(options.save, mesh_);
  if (!rewind) open_record(options.save.save_dir, saver_ && saver_->catalog() != nullptr, world);
  Resume resume(options, data_, mesh_, saver_ ? &*saver_ : nullptr, rewind);
  data_.model.decoder.embedding.frozen_id = resume.decision().header.model.decoder.embedding.frozen_id;
  backend_ = open_backend(mesh_, resume.backend_options());
  solver_ = &allocation_.build_solver(data_, resume, saver_ ? &*saver_ : nullptr);
  run_ = resume.start(*solver_, backend_.threads);
  run_.options[kReductionOption] = allocation_.reduction();
  const std::optional<Tokenizers> saved = resume.saved_tokenizers();
  world.together([&] {
    if (saved) data_.inherit(*saved, options.data.tokenizer);
    data_.begin_documents_as_in(run_);
    resume_corpus_mix(data_.train(), options, resume.decision().skipped_batches, progress_);
  });
  data_.pack_choices(world);
  unsaved_ = !resume.decision().is_saved;
  went_back_ = resume.decision().goes_back;
  rewinder_.emplace(options, data_, mesh_, saver_ ? &*saver_ : nullptr, resume.facts(), run_);
  first_update_ = progress_.updates;
  if (mesh_.layout().groups() > 1) agreed_hash();
  log::info("data: {} tokens in {} an epoch, {} in an update",
            format_count(data_.train().mixed_tokens.value_or(data_.info().tokens)),
            count_of(progress_.epoch_batches, "micro-batch"), progress_.batches_per_update);
  const int64_t most_tokens = progress_.batches_per_update * data_.train().plan->limits().tokens;

  const Model& model = solver_->model().model;
  const double peak_flops =
      world.all().reduced(backend_.device->peak_flops(options.backend.dtype), Communicator::Op::sum);
  const BatchWork work = data_.train().plan->work();
  const double peak_tokens_per_second =
      peak_flops / model.flops_per_token(work.length_within(data_.train().plan->limits()), work.scored_share);
  warn_of_idle_ranks(progress_, mesh_);
  warn_of_no_end(options, progress_, checkpoint_bytes({options, data_}, plan_),
                 peak_tokens_per_second / static_cast<double>(most_tokens));
  warn_of_short_epochs(options, progress_);
  auditor_.emplace(options, *solver_, feed_, stop_, progress_, mesh_, *backend_.device);
  reporter_.emplace(options, peak_tokens_per_second, world, first_update_);
  metrics_.emplace(metrics_path(options), world);
  metrics_->start(first_update_, mesh_.layout(), model.parameter_count(), backend_.device->info().kind,
                  allocation_.planned_bytes());
  record_launch(first_update_, progress_.seconds, static_cast<double>(run_.lineage.id.saved_at) / 1e6, world);
}

// Returns false if the ranks dropped it, to stop.
bool Trainer::update() {
  const Stopwatch watch;
  const double waited_before = activity::seconds_waiting();
  const activity::InPhase phase(Phase::update);
  const Update next = Update::after(progress_);
  Progress after = progress_;
  next.mark_done(after);
  const UpdatePlan step{next,
                        Update::after(after),
                        progress_.batches_per_update,
                        progress_.updates + 1,
                        schedule_.rate(progress_.updates, next.epoch),
                        progress_.loss_scale.scale,
                        saver_ && saver_->is_due()};
  activity::set_update(step.number);
  const UpdateResult result =
      solver_->step(step, feed_, stop_, [&](const UpdateResult& first) { return auditor_->review(step, first); });
  if (result.outcome == UpdateResult::Outcome::dropped) return false;

  const bool is_finite = result.outcome != UpdateResult::Outcome::not_finite;
  if (!is_finite) divergence_.skip_or_fail(result);
  next.mark_done(progress_);
  record_corpus_places(data_.train(), progress_);
  unsaved_ = true;
  stop_voted_ = result.totals.stop_votes > 0;
  save_voted_ = result.totals.save_votes > 0;
  if (!is_finite) {
    progress_.validation_pending = progress_.end_of_epoch();
    return true;
  }
  progress_.updates = step.number;
  progress_.validation_pending = true;
  if (options_.backend.dtype == DType::f16)
    progress_.loss_scale.after_clean_step(options_.solver.loss_scale, progress_.batches_per_update);
  auditor_->after_update(step, next_step());
  const UpdateRecord record{
      .number = step.number,
      .epoch = next.epoch,
      .totals = result.totals,
      .gradient_norm = result.gradient_norm,
      .clipped = options_.solver.clip_norm > 0 && result.gradient_norm > options_.solver.clip_norm,
      .next_learning_rate = schedule_.rate(step.number, next.epoch),
      .loss_scale = progress_.loss_scale.scale,
      .seconds = watch.seconds(),
      .replica_bytes = result.replica_bytes,
      .experts = data_.model.decoder.experts()};
  progress_.seconds += record.seconds;
  metrics_->update(record);
  reporter_->update(record, progress_);
  note_update(progress_, next, divergence_.warn_of_spike(record), result.verdict);
  const double waited = activity::seconds_waiting() - waited_before;
  stragglers_.update(result.local_tokens, record.seconds - waited - auditor_->take_busy_seconds());
  network_.update(record.seconds, waited, *backend_.collectives, solver_->link().period());
  if (saver_ && !saver_->poll(progress_, reporter_->pace(progress_))) stop_.request();
  if (solver_->link().comparison_is_due(step.number, options_.hash_interval)) {
    replicas_agree_ = false;  // stays so if the comparison throws
    agreed_hash();
    replicas_agree_ = true;
  }
  return true;
}

Auditor::Next Trainer::next_step() const {
  if (!saver_) return Auditor::Next::update;
  if (is_finished()) return Auditor::Next::last_save;
  return save_voted_ || save_is_due() ? Auditor::Next::save : Auditor::Next::update;
}

bool Trainer::save_is_due() const {
  const RetentionOptions& retention = options_.save.retention;
  const bool warmed_up = progress_.updates >= options_.validation.validate_after_updates;
  return is_finished() || (progress_.end_of_epoch() && is_due(progress_.epoch, retention.save_interval)) ||
         (warmed_up && is_due(progress_.updates, retention.save_interval_updates));
}

// Validates and saves, by fairseq's rules. Returns false if the ranks chose to stop first; the resumed run does it
// then.
bool Trainer::validate_and_save() {
  const ValidationOptions& validation = options_.validation;
  const RetentionOptions& retention = options_.save.retention;
  const bool epoch_ends = progress_.end_of_epoch();
  const bool warmed_up = progress_.updates >= validation.validate_after_updates;
  const bool saves = save_is_due();
  const bool validates = is_finished() ||
                         (epoch_ends ? is_due(progress_.epoch, validation.validate_interval) : saves) ||
                         is_due(progress_.updates, validation.validate_interval_updates);
  const std::optional<double> best_before = progress_.best_saved_score;
  std::optional<double> score;
  if (validates && warmed_up && !validate(score)) return false;
  progress_.validation_pending = false;
  if (saves || is_finished() || progress_.best_saved_score != best_before) {
    const std::vector<std::string> kept = kept_names(retention, progress_, score);
    if (!retention.no_last_checkpoints || !kept.empty()) save({.names = kept, .score = score});
    stop_voted_ = stop_.agreed();
  }
  if (epoch_ends || is_finished()) reporter_->end_epoch(progress_);
  return true;
}

// Returns false if the ranks chose to stop, and then nothing has been recorded.
bool Trainer::validate(std::optional<double>& score) {
  if (data_.valid().empty() && data_.choices.empty()) return true;
  if (stop_voted_) return false;
  const std::optional<ValidationScores> scores = score_validation(*solver_, data_, options_, mesh_, stop_);
  if (!scores) return false;
  solver_->verify_state();
  if (!scores->splits.empty()) score = record_splits(scores->splits);
  for (const ChoiceScores& result : scores->choices) {
    metrics_->choices(result, progress_.updates);
    reporter_->choices(result, progress_);
  }
  return true;
}

// The first split gives the score.
double Trainer::record_splits(const std::vector<SplitScore>& results) {
  divergence_.check_validation(results.front().totals.loss);
  const RetentionOptions& retention = options_.save.retention;
  const double score = checkpoint_score(results.front().totals, retention.best_checkpoint_metric);
  const bool improved = retention.is_better(score, progress_.best_score);
  if (improved) progress_.best_score = score;
  if (retention.is_better(score, progress_.best_saved_score)) progress_.best_saved_score = score;
  progress_.stale_validations = improved ? 0 : progress_.stale_validations + 1;
  unsaved_ = true;
  for (const SplitScore& result : results) {
    metrics_->valid(result.name, progress_.updates, result.totals);
    reporter_->valid(result.name, result.totals, result.seconds, progress_);
  }
  if (progress_.stale_validations == options_.validation.patience && !improved) {
    log::info("stopping early: {} validations in a row were no better (--patience)", progress_.stale_validations);
  }
  return score;
}

void Trainer::save(SaveRequest request) {
  due_ = request;
  if (saver_) saver_->wait();
  due_ = {};
  unsaved_ = save_voted_ = false;
  request.blocks |= stop_voted_ || is_finished();
  set_fallbacks(options_, is_finished() && !progress_.validation_pending, run_);
  if (saver_) saver_->save(run_, data_.tokenizers, *solver_, request);
}

// No error that all ranks share leaves the weights half updated. The last checkpoint is left as it is.
void Trainer::save_after_failure() {
  if (!saver_) return;
  const auto attempt = [](const std::function<void()>& step) {
    try {
      step();
    } catch (const SharedError& error) {
      log::warn("{}", error.what());
    }
  };
  attempt([&] { saver_->wait(); });
  if (unsaved_ && replicas_agree_ && progress_.updates > first_update_)
    attempt([&] { save({.names = due_.names, .score = due_.score, .without_last = true, .blocks = true}); });
  saver_->finish(progress_);
}

Ending Trainer::finish(bool stopped) {
  const activity::InPhase phase(Phase::finish);
  const std::string reason = stopped ? stop_.reason() : "";
  const bool copied = !saver_ || saver_->finish(progress_);
  solver_->link().show_model();
  solver_->verify_state();
  const uint64_t hash = agreed_hash();
  const int64_t peak = peak_memory(allocation_.arena(), *backend_.device, world_);
  metrics_->end(progress_.updates, hash, peak);
  record_end(progress_.updates, progress_.seconds, world_);
  log_phase_times(world_);
  if (!stopped) {
    const char* flag = ending_flag(options_, schedule_, progress_);
    log::info("the run has reached its {}", flag);
    warn_of_unfinished_decay(options_, progress_.updates, flag);
  }
  // mpirun.sh looks for "done at update".
  log::info("{} at update {}, after {} of training; weights_hash {:016x}; peak memory per rank {}",
            stopped ? "stopped" : "done", progress_.updates, format_duration(progress_.seconds), hash,
            format_bytes(peak));
  if (stopped && !saver_)
    throw SharedError(fmt::format("stopped by {}. With --no-save there is no checkpoint.", reason), false);
  // The job scripts look for the first sentence. A launch that follows a failure has not had the job's whole time.
  if (stopped && progress_.updates == first_update_ && !follows_rewind_ && script_state().launch == 1)
    log::warn("this launch finished no update. If that repeats, give it more time.");
  if (stopped) log::info("stopped by {}. Run the same command again to carry on.", reason);
  if (!stopped && !copied)
    throw SharedError("training is finished and saved, but --after-save has not succeeded on every checkpoint.", false);
  return stopped ? Ending::stopped : Ending::finished;
}

}  // namespace

Ending train(const TrainOptions& options, const World& world) {
  for (std::optional<WayBack> rewind;;) {
    Trainer trainer(options, world, rewind);  // outlives the exception, whose unwinding frees no communicator
    try {
      return trainer.run();
    } catch (const GoingBack& back) {
      rewind = back.way;
    }
  }
}

}  // namespace weft
