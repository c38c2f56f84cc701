#include "train/resume.hpp"

#include <cmath>
#include <cstdlib>

#include "checkpoint/hf_folder.hpp"
#include "checkpoint/weights_in.hpp"
#include "comm/abort.hpp"
#include "comm/cores.hpp"
#include "core/log.hpp"
#include "core/text.hpp"
#include "train/planner.hpp"

namespace weft {
namespace {

// A bare name may mean a file in the save folder. There, that of the last checkpoint only spells out the default.
Path restore_path(const TrainOptions& options) {
  const Path& given = options.restart.restore_file;
  std::error_code ignored;
  if (given.empty() || given.has_parent_path() || std::filesystem::exists(given, ignored)) return given;
  if (given.stem() != Path(kLastCheckpoint).stem()) return options.save.save_dir / given;
  log::info("--restore-file {} is the default: the run resumes from {}, or starts if that has no checkpoint",
            given.string(), options.save.save_dir.string());
  return {};
}

// Going back to the same file with another cure for divergence is another request.
std::vector<std::string> requests_of(const TrainOptions& options, const Path& restore_file) {
  const RestartOptions& restart = options.restart;
  std::vector<std::string> requests;
  if (!restore_file.empty()) {
    requests.push_back(fmt::format("--restore-file {} (at --lr {}, --clip-norm {}, --skip-updates {})",
                                   restore_file.string(), options.schedule.lr.front(), options.solver.clip_norm,
                                   restart.skip_updates));
  }
  if (restart.skip_updates > 0) requests.push_back(fmt::format("--skip-updates {}", restart.skip_updates));
  if (restart.reset_optimizer) requests.emplace_back("--reset-optimizer");
  if (restart.reset_lr_scheduler) requests.emplace_back("--reset-lr-scheduler");
  if (restart.reset_dataloader) requests.emplace_back("--reset-dataloader");
  if (restart.reset_meters) requests.emplace_back("--reset-meters");
  return requests;
}

void forget_scores(Progress& progress) {
  progress.best_score = progress.best_saved_score = std::nullopt;
  progress.stale_validations = 0;
}

double first_loss_scale(const TrainOptions& options) {
  return options.backend.dtype == DType::f16 ? options.solver.loss_scale.initial : 1;
}

std::string recorded(const CheckpointHeader& header, const std::string& flag) {
  const auto found = header.options.find(flag);
  return found != header.options.end() ? found->second : "";
}

// Ids mean what the dictionary says, if there is one, whatever BPE is attached to it.
uint64_t ids_digest(const Tokenizers& tokenizers) {
  const auto of = [](TokenizerSpec spec) {
    spec.files.erase(kHfConfig);
    for (const char* name : kHfCompanions) spec.files.erase(name);
    const auto dictionary = spec.files.find(kDictionaryRole);
    return checkpoint_format::tokenizer_digest(dictionary == spec.files.end() ? spec
                                                                              : TokenizerSpec{"none", {*dictionary}});
  };
  return of(tokenizers.target) + 3 * of(tokenizers.source);
}

}  // namespace

Resume::Resume(const TrainOptions& options, const TrainingData& data, const Mesh& mesh, const SaveFolder* folder)
    : options_(options),
      data_(data),
      mesh_(mesh),
      folder_(folder),
      restore_file_(mesh.world().all().broadcast(restore_path(options).string(), 0)),
      requests_(requests_of(options, restore_file_)),
      finder_(mesh, options.save.save_dir, folder != nullptr ? folder->is_keeper() : mesh.seat() == 0) {
  choose();
}

bool Resume::is_new(const std::string& flag) const {
  return std::ranges::any_of(new_requests_, [&](const std::string& request) { return request.starts_with(flag); });
}

void Resume::choose() {
  const std::optional<FoundCheckpoint> latest = finder_.newest();
  starts_new_run_ = !latest;
  new_requests_ = requests_;
  if (latest) {
    std::erase_if(new_requests_,
                  [&](const std::string& request) { return std::ranges::count(latest->header.requests, request) > 0; });
  }
  const bool restores = is_new("--restore-file");
  if (restores) new_requests_ = requests_;
  if (!latest && !restores) finder_.refuse_damage();
  found_ = restores ? finder_.at(restore_file_) : latest;
  mesh_.world().together([&] {
    if (folder_ != nullptr && latest && latest->header.run_id != found_->header.run_id) {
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
  const Languages& languages = data_.train().text.languages;
  if (languages.source != languages.target &&
      languages == Languages{found.header.target_lang, found.header.source_lang}) {
    throw InputError(
        "cannot resume from {0}, which translates the other way. Give -s {2} -t {1}, or choose another "
        "--save-dir for a new run.",
        found.path.string(), languages.source, languages.target);
  }
  const uint64_t before = found.header.tokenizer_digest;
  const uint64_t now = ids_digest(data_.tokenizers);
  if (before != now && before != 0 && now != 0) {
    throw InputError(
        "cannot resume from {}, because {} was made with another dictionary or tokenizer. Prepare it with "
        "the same --bpe and --srcdict.",
        found.path.string(), data_.info().path.string());
  }
}

int64_t Resume::batches_per_update() const {
  const DataOptions& data = options_.data;
  const bool keeps = found_ && !data.batches_per_update && !data.tokens_per_update && !is_new("--reset-optimizer");
  return keeps ? found_->header.progress.batches_per_update : first_batches_per_update(data, mesh_.layout().ranks());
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
      finder_.load(*found_, solver.state(), solver.model());
      return solver.link().resume(*found_, options_.save.save_dir);
    } catch (const SharedError& error) {
      if (is_new("--restore-file") || !error.bad_input()) throw;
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
    file.emplace(options_.finetune_from_model, options_.start_model);
    // TrainingData has checked the ids of a model that was described before.
    if (const ModelDescription* start = file->description(); start != nullptr && !options_.start_model) {
      data_.train().check_ids(start->model, start->tokenizers, options_.finetune_from_model);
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
  if (!recorded(before, "bpe").empty() && recorded(header, "bpe").empty()) {
    log::warn(
        "without --bpe, the next checkpoints lack the tokenizer that it attached. Give it again here, or to `weft "
        "generate`.");
  }
  if (before.program != header.program) log::info("changed: Weft was {}, now {}", before.program, header.program);
  if (before.data_digest != header.data_digest)
    log::warn("changed: {} holds other tokens than before", data_.info().path.string());
  if (!options_.finetune_from_model.empty()) log::info("--finetune-from-model is not used, since the run has begun");
  for (const std::string& request : requests_) {
    if (is_new(request)) continue;
    log::info("already done, and not done again: {}. To repeat it, change a value, or first save once without it.",
              request);
  }
  for (const char* flag : {"best-checkpoint-metric", "maximize-best-checkpoint-metric", "valid-subset"}) {
    if (!progress.best_score || recorded(before, flag) == recorded(header, flag)) continue;
    log::info("the best score and the patience used are forgotten, since --{} has changed", flag);
    forget_scores(progress);
  }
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

void Resume::apply_requests(Progress& progress, Solver& solver) const {
  if (new_requests_.empty()) return;
  log::info("done once, as the run starts: {}", join(new_requests_, " "));
  progress.chores_pending = false;
  if (is_new("--reset-optimizer")) {
    solver.reset_moments();
    progress.updates = 0;
    progress.loss_scale = {first_loss_scale(options_)};
  }
  if (is_new("--reset-lr-scheduler"))
    log::info("--reset-lr-scheduler: the rate always follows from the flags and the update count alone");
  if (is_new("--reset-dataloader")) {
    progress.epoch = 1;
    progress.batch = 0;
  }
  if (is_new("--reset-meters") || is_new("--reset-optimizer")) {
    forget_scores(progress);
    progress.loss_trend = progress.norm_trend = {};
  }
  const int64_t skipped = is_new("--skip-updates") ? options_.restart.skip_updates : 0;
  for (int64_t update = 0; update < skipped; ++update) Update::after(progress).mark_done(progress);
}

CheckpointHeader Resume::start(Solver& solver, int threads) {
  if (found_) {
    load(solver);
    finder_.report_rejected(folder_ != nullptr);
    mesh_.world().together([&] {
      if (is_new("--restore-file") && folder_ != nullptr && folder_->is_keeper())
        folder_->abandon_later_than(found_->header.saved_at);
    });
    solver.model().weights.master_changed();
  } else {
    start_afresh(solver);
  }
  CheckpointHeader header{.run_id = fmt::format("{:016x}", shared_random(mesh_.world())),
                          .program = options_.program,
                          .model = data_.model,
                          .source_lang = data_.train().text.languages.source,
                          .target_lang = data_.train().text.languages.target,
                          .options = options_.values,
                          .requests = requests_,
                          .without_last = options_.save.retention.no_last_checkpoints,
                          .tokenizer_digest = ids_digest(data_.tokenizers),
                          .data_digest = data_.train().digest(),
                          .threads = threads,
                          .progress = {.epoch_batches = data_.train().plan->size(),
                                       .batches_per_update = batches_per_update(),
                                       .loss_scale = {first_loss_scale(options_)}}};
  if (found_) carry_over(header);
  apply_requests(header.progress, solver);
  return header;
}

}  // namespace weft
