#include "train/rewinder.hpp"

#include "core/folder.hpp"
#include "core/log.hpp"
#include "health/recorder.hpp"
#include "run/mixed_corpora.hpp"
#include "train/passed_text.hpp"

namespace weft {

Rewinder::Rewinder(const TrainOptions& options, const TrainingData& data, const Mesh& mesh, Saver* saver,
                   LaunchFacts launch, CheckpointHeader& run)
    : options_(options), data_(data), mesh_(mesh), saver_(saver), launch_(std::move(launch)), run_(run) {}

bool Rewinder::pass_over() {
  const Update next = Update::after(progress_);
  const BatchSpan* pass = passed_over(progress_, next);
  if (pass == nullptr) return false;
  const BatchSpan batches = BatchSpan::of(0, next.epoch, next.batches);
  log::info("passing over {}, after update {}", batches_text(batches), progress_.updates);
  if (saver_ != nullptr && saver_->catalog() != nullptr && pass->start() == batches.start()) {
    // A run is not ended for the sake of this file.
    try {
      const Path path = passed_text_path(options_.save.save_dir, batches);
      make_folder(path.parent_path());
      write_durably(path, samples_of(next, data_));
    } catch (const Error& error) {
      log::alert(fmt::format("the text that is passed over is not written: {}", error.what()));
    }
  }
  next.mark_done(progress_);
  record_corpus_places(data_.train(), progress_);
  progress_.validation_pending = progress_.end_of_epoch();
  return true;
}

bool Rewinder::mend(const Diverged& divergence) {
  if (options_.on_divergence == OnDivergence::stop) return false;
  const Progress& before = divergence.before ? *divergence.before : progress_;
  const std::optional<Blame> blame = decide_blame(before, divergence.failed, options_.max_rewinds);
  if (!blame) {
    const int64_t count = before.rewinds.count();
    log::warn("the run stops after {} of its {} --max-rewinds{}", count, options_.max_rewinds,
              count < options_.max_rewinds ? ", since no batches are left to suspect" : "");
    return false;
  }
  if (!blame->back_to) {
    progress_ = before;
    progress_.rewinds = blame->rewinds;
    report(divergence, *blame);
    return true;
  }
  WayBack way{WayBack::Cause::divergence, run_, *blame->back_to};
  way.from.progress.rewinds = blame->rewinds;
  if (!can_take(way)) return false;
  report(divergence, *blame);
  if (saver_ != nullptr) {
    saver_->finish(progress_);
    saver_->keep_lease();
  }
  throw GoingBack(std::move(way));
}

bool Rewinder::can_take(const WayBack& way) {
  if (saver_ != nullptr) {
    try {
      saver_->wait();
    } catch (const Diverged& same) {
      log::info("{}, so it is not saved", same.symptom);
    }
    launch_.folders = CheckpointFinder(mesh_, saver_->catalog()).survey();
  }
  if (is_open(way, launch_)) return true;
  log::warn("the run cannot rewind, since it has no checkpoint of update {} or before with its present options",
            way.last_update());
  return false;
}

void Rewinder::report(const Diverged& divergence, const Blame& blame) const {
  const BatchSpan& batches = blame.batches;
  const int64_t update = batches.work - progress_.updates_before_reset;
  const bool is_audited = blame.back_to ? batches.repeats_alike : divergence.verdict == Verdict::repeats_alike;
  std::string cause = divergence.symptom + ". ";
  if (blame.back_to) cause += fmt::format("The harm may date from update {}. ", update);
  cause += is_audited ? "An audit has repeated that update alike, so this is bad data, not bad hardware."
                      : "It is taken for bad data, though no audit has repeated that update.";
  std::string action = fmt::format("{}passed over {}", blame.back_to ? "went back, and " : "", batches_text(batches));
  if (saver_ != nullptr) action += ". The text is in " + passed_text_path(options_.save.save_dir, batches).string();
  log::warn("{} Rewind {} of at most {}: {}", cause, blame.rewinds.count(), options_.max_rewinds, action);
  record_incident({.kind = Incident::Kind::bad_data, .update = update, .cause = cause, .action = action},
                  mesh_.world());
}

}  // namespace weft
