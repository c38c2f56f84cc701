#include "train/resume.hpp"

#include <cmath>
#include <cstdlib>

#include "checkpoint/weights_in.hpp"
#include "comm/abort.hpp"
#include "comm/cores.hpp"
#include "core/log.hpp"
#include "core/text.hpp"

namespace weft {
namespace {

// Going back to the same file with another learning rate, say, is another request.
std::string request_of(const TrainOptions& options) {
  const RestartOptions& restart = options.restart;
  std::vector<std::string> flags;
  if (!restart.restore_file.empty()) {
    uint64_t key = 0;
    for (const auto& [flag, value] : options.training_values) key = hash_bytes(value, hash_bytes(flag, key));
    flags.push_back(fmt::format("--restore-file {} (options {:08x})", restart.restore_file.string(), key >> 32));
  }
  if (restart.skip_updates > 0) flags.push_back(fmt::format("--skip-updates {}", restart.skip_updates));
  if (restart.reset_optimizer) flags.emplace_back("--reset-optimizer");
  if (restart.reset_lr_scheduler) flags.emplace_back("--reset-lr-scheduler");
  if (restart.reset_dataloader) flags.emplace_back("--reset-dataloader");
  if (restart.reset_meters) flags.emplace_back("--reset-meters");
  return join(flags, " ");
}

// A bare name may mean a file in the save folder.
Path restore_path(const TrainOptions& options) {
  const Path& given = options.restart.restore_file;
  std::error_code ignored;
  const bool in_folder = !given.has_parent_path() && !std::filesystem::exists(given, ignored);
  return in_folder ? options.save.save_dir / given : given;
}

double first_loss_scale(const TrainOptions& options) {
  return options.backend.dtype == DType::f16 ? options.solver.loss_scale.initial : 1;
}

std::string recorded(const CheckpointHeader& header, const std::string& flag) {
  const auto found = header.options.find(flag);
  return found != header.options.end() ? found->second : "";
}

}  // namespace

Resume::Resume(const TrainOptions& options, const TrainingData& data, const Mesh& mesh, const SaveFolder* folder)
    : options_(options),
      data_(data),
      mesh_(mesh),
      saves_(folder != nullptr),
      request_(mesh.world().all().broadcast(request_of(options), 0)),
      finder_(mesh, {.folder = options.save.save_dir,
                     .by_this_rank = saves_ ? folder->is_keeper() : mesh.seat() == 0,
                     .trust_last = !options.save.retention.no_last_checkpoints}) {
  choose();
}

void Resume::choose() {
  const std::optional<FoundCheckpoint> latest = finder_.newest();
  starts_new_run_ = !latest;
  request_is_new_ = !request_.empty() && !(latest && latest->header.restart == request_);
  restores_file_ = request_is_new_ && !options_.restart.restore_file.empty();
  if (!latest && !restores_file_) finder_.refuse_damage();
  found_ = restores_file_ ? finder_.at(restore_path(options_)) : latest;
  mesh_.world().together([&] {
    if (saves_ && latest && latest->header.run_id != found_->header.run_id) {
      throw InputError("--restore-file {} belongs to another run than {}. Choose a new --save-dir.",
                       found_->path.string(), latest->path.string());
    }
    if (found_) refuse_changes(*found_);
  });
}

void Resume::refuse_changes(const FoundCheckpoint& found) const {
  const std::vector<std::string> changes = model_changes(found.header.model, data_.model);
  if (!changes.empty()) {
    throw InputError(
        "cannot resume from {}, because the model would change: {}. Give the former options, or choose "
        "another --save-dir for a new run.",
        found.path.string(), join(changes, "; "));
  }
}

int64_t Resume::batches_per_update() const {
  const DataOptions& data = options_.data;
  if (data.batches_per_update) return *data.batches_per_update;
  if (data.tokens_per_update) {
    const BatchOptions& batches = data.batches;
    const int64_t of_samples = batches.batch_size * batches.tokens_per_sample;
    return ceil_div(*data.tokens_per_update, batches.max_tokens > 0 ? batches.max_tokens : of_samples);
  }
  const bool starts_over = request_is_new_ && options_.restart.reset_optimizer;
  if (found_ && !starts_over) return found_->header.progress.batches_per_update;
  return mesh_.layout().ranks() * data.update_freq;
}

// The bits of a matrix product on a CPU depend on the number of threads.
BackendOptions Resume::backend_options() const {
  BackendOptions backend = options_.backend;
  if (!options_.solver.reproducible) return backend;
  const int64_t available = default_threads(mesh_.world());
  const bool continues = found_ && recorded(found_->header, "reproducible") == "true";
  const int64_t wanted = backend.threads > 0 ? backend.threads : (continues ? found_->header.threads : available);
  backend.threads = static_cast<int>(mesh_.world().all().reduced(wanted, Communicator::Op::min));
  log::info("--reproducible: threads per rank are fixed at {}", backend.threads);
  return backend;
}

void Resume::load(Solver& solver) {
  for (;;) {
    try {
      return finder_.load(*found_, solver.state(), solver.model());
    } catch (const SharedError& error) {
      if (restores_file_ || !error.bad_input()) throw;
      finder_.reject(*found_, error.what());
    }
    choose();
  }
}

void Resume::start_afresh(Solver& solver) const {
  const char* restarts = std::getenv("SLURM_RESTART_COUNT");
  if (mesh_.world().all().any(restarts != nullptr && std::string_view(restarts) != "0")) {
    log::warn(
        "THIS JOB WAS REQUEUED, BUT {} HOLDS NO CHECKPOINT, SO TRAINING STARTS FROM THE BEGINNING. If the earlier "
        "job saved to private folders on other nodes, stop now and copy a checkpoint to any of these nodes.",
        options_.save.save_dir.string());
  }
  solver.reset_moments();
  if (options_.finetune_from_model.empty()) return initialise_weights(solver.model(), options_.seed);
  std::optional<ModelFile> file;
  mesh_.world().together([&] {
    file.emplace(options_.finetune_from_model);
    if (const CheckpointReader* checkpoint = file->checkpoint()) {
      check_same_vocabulary(data_.info(), checkpoint->header().model.vocabulary, checkpoint->tokenizer(),
                            options_.finetune_from_model);
    }
  });
  file->load(solver.model(), mesh_);
  log::info("start weights: {}", options_.finetune_from_model.string());
}

// Takes the run's place from the checkpoint, and tells the user all that differs from then.
void Resume::carry_over(CheckpointHeader& header) const {
  const CheckpointHeader& before = found_->header;
  const Progress now = std::exchange(header.progress, before.progress);
  Progress& progress = header.progress;
  header.saved_at = before.saved_at;
  if (!starts_new_run_) header.run_id = before.run_id;
  set_last_words(fmt::format("The last checkpoint is {} (update {}).", found_->path.string(), progress.updates));
  log::info("resuming from {} (update {}, epoch {})", found_->path.string(), progress.updates, progress.epoch);
  for (const std::string& change : option_changes(before.options, options_.values)) log::info("changed: {}", change);
  if (before.program != header.program) log::info("changed: Weft was {}, now {}", before.program, header.program);
  if (before.data_digest != header.data_digest)
    log::warn("changed: {} holds other tokens than before", data_.info().path.string());
  if (!options_.finetune_from_model.empty()) log::info("--finetune-from-model is not used, since the run has begun");
  if (!request_.empty() && !request_is_new_) log::info("already done, and not done again: {}", request_);
  if (options_.solver.reproducible && before.threads != header.threads) {
    log::warn("changed: {} threads per rank, not {}, so the bits may differ from an unbroken run's", header.threads,
              before.threads);
  }

  const bool default_batches = !options_.data.batches_per_update && !options_.data.tokens_per_update;
  if (default_batches && now.batches_per_update != mesh_.layout().ranks() * options_.data.update_freq) {
    log::info(
        "the run keeps its {} micro-batches per update, whatever the ranks and --update-freq. To change that, "
        "give --batches-per-update.",
        now.batches_per_update);
  }
  progress.batches_per_update = now.batches_per_update;
  if (progress.epoch_batches != now.epoch_batches) {
    const double done = static_cast<double>(progress.batch) / static_cast<double>(progress.epoch_batches);
    log::warn(
        "an epoch now has {} micro-batches, not {}. Training goes on from the same fraction of it, so some "
        "samples of this epoch may be repeated or left out.",
        now.epoch_batches, progress.epoch_batches);
    progress.batch = std::llround(done * static_cast<double>(now.epoch_batches));
    progress.epoch_batches = now.epoch_batches;
  }
  if (options_.backend.dtype != DType::f16 || recorded(before, "fp16") != "true") progress.loss_scale = now.loss_scale;
}

void Resume::apply_request(Progress& progress, Solver& solver) const {
  const RestartOptions& restart = options_.restart;
  log::info("done once, as the run starts: {}", request_);
  progress.chores_pending = false;
  if (restart.reset_optimizer) {
    solver.reset_moments();
    progress.updates = 0;
    progress.loss_scale = {first_loss_scale(options_)};
  }
  if (restart.reset_lr_scheduler)
    log::info("--reset-lr-scheduler: the rate always follows from the flags and the update count alone");
  if (restart.reset_dataloader) {
    progress.epoch = 1;
    progress.batch = 0;
  }
  if (restart.reset_meters || restart.reset_optimizer) {
    progress.best_score = progress.best_saved_score = std::nullopt;
    progress.stale_validations = 0;
    progress.loss_trend = progress.norm_trend = {};
  }
  for (int64_t skipped = 0; skipped < restart.skip_updates; ++skipped) Update::after(progress).mark_done(progress);
}

CheckpointHeader Resume::start(Solver& solver, int threads) {
  if (found_) {
    load(solver);
    finder_.report_rejected(saves_);
    solver.model().weights.master_changed();
  } else {
    start_afresh(solver);
  }
  CheckpointHeader header{.run_id = fmt::format("{:016x}", shared_random(mesh_.world())),
                          .program = options_.program,
                          .model = data_.model,
                          .options = options_.values,
                          .restart = request_,
                          .data_digest = data_.info().digest,
                          .threads = threads,
                          .progress = {.epoch_batches = data_.train.plan->size(),
                                       .batches_per_update = batches_per_update(),
                                       .loss_scale = {first_loss_scale(options_)}}};
  if (found_) carry_over(header);
  if (request_is_new_) apply_request(header.progress, solver);
  return header;
}

}  // namespace weft
