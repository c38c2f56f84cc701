#include "train/saver.hpp"

#include "checkpoint/checksum.hpp"
#include "core/log.hpp"
#include "core/text.hpp"
#include "health/abort.hpp"
#include "health/recorder.hpp"
#include "train/divergence.hpp"

namespace weft {
namespace {

// The last checkpoint comes last: once it names an update, that update's other files exist.
std::vector<NewFile> files_of(const SaveRequest& request, const CheckpointHeader& header) {
  const Progress& progress = header.progress;
  std::vector<NewFile> files;
  if (!request.names.empty()) files.push_back({.names = request.names});
  if (!header.without_last) files.push_back({.names = {kLastCheckpoint}});
  if (!files.empty()) return files;
  return {{.names = {request.by_clock ? spare_name(progress.updates, header.lineage.id.saved_at)
                                      : update_name(progress.epoch, progress.updates)}}};
}

}  // namespace

Saver::Saver(const SaveOptions& options, const Mesh& mesh)
    : options_(options), world_(mesh.world().duplicate()), mesh_(world_, mesh), folder_(options.save_dir, mesh) {
  world_.together([&] {
    if (folder_.is_keeper()) keeper_.emplace(folder_.path(), options.retention, options.after_save, folder_.job_key());
  });
  if (folder_.copies() > 1) {
    log::info("{} is not shared: each of its {} copies gets whole checkpoints", folder_.path().string(),
              folder_.copies());
  }
}

int64_t Saver::copy_bytes(const SolverBuffers& buffers) const {
  const bool copies_all = folder_.writing_group() == mesh_.group() || buffers.trains_apart();
  return copies_all ? buffers.state_bytes() : buffers.link_state_bytes();
}

// The clock runs from the end of a save, so that slow saves leave time to train. One that never ends must be waited
// for all the same, or the watchdog would not learn of it.
bool Saver::is_due() const {
  constexpr double kLongestSave = 1800;
  const double interval = 60 * options_.save_interval_minutes;
  if (interval <= 0) return false;
  return thread_.is_busy() ? since_start_.seconds() >= interval + kLongestSave : since_end_.seconds() >= interval;
}

void Saver::save(CheckpointHeader& header, const Tokenizers& tokenizers, Solver& solver, SaveRequest request) {
  const activity::InPhase phase(Phase::save);
  wait();
  since_start_ = {};
  // The disk should not have to hold what is needless beside the new files.
  if (keeper_) keeper_->after_save().poll();
  const std::function<void()> prune = pruning(header.progress, false);

  header.lineage.advance(folder_.job_key(), world_.all().reduced(microseconds_now(), Communicator::Op::max));
  header.without_last = request.without_last || options_.retention.no_last_checkpoints;
  header.score = request.score;
  header.by_clock = request.by_clock;
  const bool is_numbered = !request.names.empty() && FileName(request.names.front()).is_numbered();
  header.numbered_name = is_numbered ? request.names.front() : "";
  solver.link().show_model();
  solver.verify_state();
  const auto job =
      std::make_shared<Job>(Job{header, tokenizers, solver.model(), solver.state(), files_of(request, header)});
  const bool writes = folder_.writing_group() == mesh_.group();
  if (!writes) job->weights_checksum = weights_checksum(solver.model());
  const auto task = [this, job, prune] {
    if (prune) prune();
    carry_out(*job);
  };
  if (request.blocks || !copy_) {
    job->find_changes = [&solver] { return solver.guard().find_changes(); };
    task();
    return wait();
  }
  job->state = copy_->take(job->state, writes, solver.guard());
  job->find_changes = [this] { return copy_->find_changes(); };
  job->held_up = since_start_.seconds();
  in_background(task);
}

void Saver::carry_out(Job& job) {
  const Progress& progress = job.header.progress;
  const SaveRecord record = SaveRecord::of(job.header);
  unpruned_.reset();
  int64_t bytes = 0;
  try {
    const Written written = write(job);
    fault_ = incident_of_changes(job.find_changes(), progress.updates, world_);
    if (fault_) return remove_temporaries(job);
    confirm(written, job);
    bytes = written.file_bytes;
    world_.together([&] {
      if (keeper_) keeper_->publish(job.files, record, Soundness::of(progress, false));
    });
  } catch (const SharedError& error) {
    remove_temporaries(job);
    const std::string message = fmt::format(
        "update {} could not be saved: {} The earlier checkpoints in {} are whole. Mend the cause, then run the same "
        "command again.",
        progress.updates, error.what(), folder_.path().string());
    if (job.is_finite) throw SharedError(message, false);
    throw Diverged(message, fmt::format("the state after update {} is not finite", progress.updates));
  }

  const std::vector<std::string> names = all_names(job.files);
  const double seconds = job.age.seconds();
  log::info("saved {} in {} (update {}, {}, {:.2f} s at {:.0f} MB/s{})", join(names, ", "), folder_.path().string(),
            progress.updates, format_bytes(bytes), seconds,
            static_cast<double>(bytes * std::ssize(job.files)) / seconds / 1e6,
            job.held_up > 0 ? fmt::format("; training waited {:.2f} s", job.held_up) : "");
  set_last_words(fmt::format("The last checkpoint is {} (update {}).", (folder_.path() / names.back()).string(),
                             progress.updates));
  unpruned_ = {record, names.front()};
  since_end_ = {};
}

// Each attempt writes new files.
Written Saver::write(Job& job) {
  for (Backoff backoff;;) {
    std::vector<Path> paths;
    for (NewFile& file : job.files) {
      file.temporary = temporary_name(folder_.path(), folder_.job_key(), fmt::format("{}-{}", attempts_, paths.size()));
      paths.push_back(file.temporary);
    }
    ++attempts_;
    try {
      world_.together([&] {
        if (keeper_) make_folder(folder_.path());  // a purge may have taken it
      });
      refresh_path(folder_.path());
      return write_checkpoint(paths, {job.header, job.tokenizers, job.model, job.state}, folder_.writing_group(),
                              mesh_);
    } catch (const SharedError& error) {
      if (world_.all().any(backoff.is_over())) throw;
      remove_temporaries(job);
      backoff.pause(error.what());
    }
  }
}

void Saver::confirm(const Written& written, Job& job) const {
  job.is_finite = !world_.all().any(!written.not_finite.empty());
  world_.together([&] {
    if (written.not_finite.empty()) return;
    throw Error("{} is not finite. Go on with a lower --lr, or with --clip-norm.", written.not_finite);
  });
  weights_hash(job.weights_checksum.value_or(written.weights_checksum), mesh_);  // throws if the replicas differ
}

// What cannot be removed now, the next launch clears away.
void Saver::remove_temporaries(const Job& job) const {
  if (!keeper_) return;
  for (const NewFile& file : job.files) ::unlink(file.temporary.c_str());
}

// Only a SharedError is kept for wait(). Any other ends the job, as it does on the main thread.
void Saver::in_background(std::function<void()> task) {
  thread_.start([this, task = std::move(task)] {
    try {
      task();
    } catch (const SharedError&) {
      failure_ = std::current_exception();
    }
  });
}

void Saver::wait() {
  const activity::InPhase phase(Phase::save);
  thread_.wait();
  if (fault_) end_for_fault(*std::exchange(fault_, std::nullopt), world_);
  if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
}

// Null unless there is something to do, and --after-save has succeeded on the newest save. Until the launch ends, it
// also waits for an update after that save, whose loss tells whether its weights are sound.
std::function<void()> Saver::pruning(const Progress& progress, bool launch_ends) {
  if (!keeper_ || !unpruned_ || keeper_->after_save().is_behind_on(unpruned_->copied_name)) return nullptr;
  if (!launch_ends && progress.work() <= unpruned_->save.work) return nullptr;
  return [this, newest = std::exchange(unpruned_, std::nullopt)->save,
          soundness = Soundness::of(progress, launch_ends)] { keeper_->prune(newest, soundness); };
}

// Retention goes by the update before this one, since only now have all ranks heard that its weights were unchanged.
bool Saver::poll(const Progress& progress, const Pace& pace) {
  const std::optional<Progress> confirmed = std::exchange(polled_, progress);
  if (keeper_) keeper_->lease().set_pace(pace);
  if (thread_.is_busy()) return true;
  if (failure_ || fault_) return false;
  if (keeper_) keeper_->after_save().poll();
  if (!confirmed) return true;
  if (std::function<void()> prune = pruning(*confirmed, false)) in_background(std::move(prune));
  return true;
}

bool Saver::finish(const Progress& progress) {
  const activity::InPhase phase(Phase::save);
  wait();
  const bool copied = !keeper_ || keeper_->after_save().finish();
  if (const std::function<void()> prune = pruning(progress, true)) prune();
  return !world_.all().any(!copied);
}

}  // namespace weft
