#include "train/resume.hpp"

#include <cstdlib>

#include "checkpoint/checksum.hpp"
#include "checkpoint/migration.hpp"
#include "comm/cores.hpp"
#include "core/log.hpp"
#include "health/abort.hpp"
#include "health/script_state.hpp"
#include "interop/model_file.hpp"
#include "plan/planner.hpp"
#include "tokenize/special_tokens.hpp"
#include "tokenize/tokenizer_match.hpp"
#include "train/bleu_validation.hpp"
#include "train/partial_start.hpp"

namespace weft {
namespace {

using Source = LaunchDecision::Source;

// Collective. A bare name may mean a file in the save folder. There, that of the last checkpoint only spells out the
// default.
Path restore_path(const TrainOptions& options, const World& world) {
  Path path = options.restart.restore_file;
  world.on_root([&] {
    if (path.empty() || path.has_parent_path() || stamp_of(path)) return;
    if (path.stem() != Path(kLastCheckpoint).stem()) {
      path = options.save.save_dir / path;
      return;
    }
    log::info("--restore-file {} is the default: the run resumes from {}, or starts if that has no checkpoint",
              std::exchange(path, {}).string(), options.save.save_dir.string());
  });
  return world.all().broadcast(path.string(), 0);
}

// Ids mean what the dictionary says, if there is one, whatever BPE is attached to it.
uint64_t ids_digest(const Tokenizers& tokenizers) {
  const auto of = [](const TokenizerSpec& tokenizer) {
    const TokenizerSpec spec = only_own_files(tokenizer);
    const auto dictionary = spec.files.find(kDictionaryRole);
    return checkpoint_format::tokenizer_digest(dictionary == spec.files.end() ? spec
                                                                              : TokenizerSpec{"none", {*dictionary}});
  };
  return of(tokenizers.target) + 3 * of(tokenizers.source);
}

// Empty but on the one rank that looks after each save folder.
Path folder_in_care(Saver* saver, const TrainOptions& options) {
  return saver != nullptr && saver->catalog() != nullptr ? options.save.save_dir : Path{};
}

// A run's documents begin as they did at its start.
void record_start_token(CheckpointHeader& header, const std::optional<FoundCheckpoint>& found,
                        const TrainingData& data) {
  if (!found) {
    const std::optional<int32_t> token = document_start(data.tokenizers.target, data.model.decoder.vocabulary);
    header.options[kStartTokenOption] = token ? std::to_string(*token) : "";
  } else if (found->header.options.contains(kStartTokenOption)) {
    header.options[kStartTokenOption] = found->header.option(kStartTokenOption);
  }
}

}  // namespace

Resume::Resume(const TrainOptions& options, const TrainingData& data, const Mesh& mesh, Saver* saver,
               std::optional<WayBack> rewind)
    : options_(options),
      data_(data),
      mesh_(mesh),
      saver_(saver),
      restore_file_(restore_path(options, mesh.world())),
      unclaimed_(options.save.save_dir),
      finder_(mesh, saver != nullptr ? saver->catalog() : (mesh.rank() == 0 ? &unclaimed_ : nullptr)),
      facts_{fresh_header()},
      way_(std::move(rewind)) {
  decide();
}

CheckpointHeader Resume::fresh_header() const {
  const Split& train = data_.train();
  const double loss_scale = options_.backend.dtype == DType::f16 ? options_.solver.loss_scale.initial : 1;
  const DataOptions with_capacity = RunShape(options_, data_).options.data;
  const int ranks = script_state().first_ranks > 0 ? script_state().first_ranks : mesh_.layout().ranks();
  CheckpointHeader header{.run_id = fmt::format("{:016x}", shared_random(mesh_.world())),
                          .program = options_.program,
                          .model = data_.model,
                          .source_lang = train.text.languages.source,
                          .target_lang = train.text.languages.target,
                          .options = options_.values,
                          .tokenizer_digest = ids_digest(data_.tokenizers),
                          .data_digest = train.digest(),
                          .progress = {.epoch_batches = train.plan->size(),
                                       .batches_per_update = first_batches_per_update(with_capacity, ranks),
                                       .loss_scale = {loss_scale}}};
  if (!train.further_pairs.empty()) header.source_lang = header.target_lang = "";
  if (data_.language_tokens) {
    for (const auto& [flag, value] : data_.language_tokens->flags()) header.options[flag] = value;
  }
  if (!options_.finetune_from_model.empty()) header.start_model.place = place_of(options_.finetune_from_model);
  if (!data_.valid().empty()) {
    header.measure = measure_of(options_.values);
    std::string& digests = header.measure[kValidationData];
    for (const Split& scored : data_.scored()) {
      digests += fmt::format("{}{:016x} less {}", digests.empty() ? "" : "; ", scored.digest(),
                             scored.plan->skipped_samples());
      if (options_.data.batches.isolates(scored.info()) && !data_.model.encoder) digests += ", isolated";
    }
    if (scores_translations(options_.save.retention.best_checkpoint_metric))
      header.measure[kTranslationScoring] = translation_scoring(data_, options_);
  }
  return header;
}

// The folders are read again if the file is not what the survey found: it is damaged, or a live run has replaced it.
std::optional<FoundCheckpoint> Resume::open_newest(const WayBack* way) {
  for (;;) {
    facts_.folders = finder_.survey();
    std::optional<SaveLocation> newest;
    std::vector<FolderView> folders;
    mesh_.world().together([&] {
      folders = way != nullptr ? folders_on(*way, facts_) : facts_.folders;
      newest = newest_save(folders);
    });
    if (!newest) return std::nullopt;
    const Path path = Path(newest->folder->path) / newest->file->name;
    const auto [found, fault] = finder_.open(newest->folder->group, path);
    if (found && found->header.lineage.includes(newest->file->save->lineage.id)) return found;
    if (found) {
      finder_.read_again(newest->folder->group, path);
    } else {
      finder_.mark_damaged(newest->folder->group, path, fault);
    }
  }
}

// As rank 0 sees it.
uint64_t Resume::place_of(const Path& path) const {
  uint64_t place = 0;
  mesh_.world().on_root([&] {
    const Path real = real_path(path);
    const Path inside = real.lexically_relative(real_path(options_.save.save_dir));
    place = hash_bytes((inside.empty() || *inside.begin() == ".." ? real : inside).string());
  });
  return mesh_.world().all().reduced(place, Communicator::Op::sum);
}

// 0 if it is not there.
uint64_t Resume::weights_in(const Path& model, const std::optional<ModelDescription>& known) const {
  const World& world = mesh_.world();
  std::optional<ModelFile> file;
  world.together([&] {
    if (stamp_of(model)) file.emplace(model, known, options_.base_model);
  });
  return world.all().any(!file) ? 0 : file->weights_hash(as_tuned_in(*file, data_.model), world);
}

// Its weights are read only if this launch has a start model to compare them with.
StartModel Resume::start_model_at(const Path& path) const {
  try {
    return {options_.finetune_from_model.empty() ? 0 : weights_in(path, std::nullopt), place_of(path)};
  } catch (const SharedError& error) {
    if (!error.bad_input()) throw;
  }
  return {0, place_of(path)};
}

void Resume::decide() {
  found_.reset();
  const std::optional<FoundCheckpoint> newest = open_newest();
  facts_.newest = newest ? std::optional(newest->header) : std::nullopt;
  if (newest) {
    migration::identify_paths(
        *facts_.newest, [&](const Path& path) { return start_model_at(path); },
        [&](const Path& path) {
          const auto found = restore_file_.empty() ? std::nullopt : finder_.open(path).found;
          return Restored{found ? found->header.lineage.id : SaveId{}, place_of(path)};
        });
  }
  CheckpointFinder::Opened restore;
  if (!restore_file_.empty()) {
    restore = finder_.open(restore_file_);
    facts_.restore = {restore_file_, place_of(restore_file_),
                      restore.found ? std::optional(restore.found->header) : std::nullopt, restore.fault};
  }
  if (StartModel& start = facts_.fresh.start_model; (newest || restore.found) && start.place != 0 && start.weights == 0)
    start.weights = weights_in(options_.finetune_from_model, options_.start_model);
  if (!rewinds()) mesh_.world().together([&] { decision_ = decide_launch(options_, facts_); });
  if (go_back()) return;
  if (decision_.source != Source::start_model) found_ = decision_.source == Source::newest ? newest : restore.found;
}

// The bits of a gradient on a CPU depend on the number of threads.
BackendOptions Resume::backend_options() const {
  BackendOptions backend = options_.backend;
  if (!options_.solver.reproducible) return backend;
  backend.same_on_any_layout = true;
  const int64_t available = script_state().threads > 0 ? script_state().threads : default_threads(mesh_.world());
  const CheckpointHeader* before = run_so_far();
  const bool continues = before != nullptr && before->option("reproducible") == "true";
  const int64_t wanted = backend.threads > 0 ? backend.threads : (continues ? before->threads : available);
  backend.threads = static_cast<int>(mesh_.world().all().reduced(wanted, Communicator::Op::min));
  log::info("--reproducible: threads per rank are fixed at {}", backend.threads);
  return backend;
}

std::optional<bool> Resume::reduced_once() const {
  if (run_so_far() == nullptr) return std::nullopt;
  const CheckpointHeader& header = *run_so_far();
  return header.options.contains(kReductionOption) ? reduction_names().find(header.option(kReductionOption)) : false;
}

void Resume::load(Solver& solver) {
  while (found_) {
    try {
      finder_.load(*found_, solver.state().arrays, solver.model());
      load_replica_state(solver);
      return solver.model().weights.master_changed();
    } catch (const SharedError& error) {
      found_->reader.reset();
      if (error.bad_input() && decision_.source == Source::newest) {
        finder_.mark_damaged(found_->group, found_->path, error.what());
      } else {
        // Over NFS even an open file is lost when another host replaces it.
        const std::optional<FoundCheckpoint> now = finder_.open(found_->group, found_->path).found;
        if (!now || now->header.lineage.id == found_->header.lineage.id) throw;
      }
    }
    decide();
  }
  start_afresh(solver);
}

// Goes on exactly if it can, and otherwise says what is reset.
void Resume::load_replica_state(Solver& solver) const {
  const ReplicaStateReader reader(*found_, options_.save.save_dir, solver.model(), mesh_);
  if (!reader.exists()) return solver.link().reset();
  std::string obstacle;
  solver.link().resume(reader.has("weights"), found_->header.progress.updates + 1,
                       [&](ReplicaState& state) { return (obstacle = reader.read(state)).empty(); });
  if (obstacle.empty()) return;
  log::info("the replicas' own state is not restored, since {}", obstacle);
  if (reader.has("gradient_feedback") || reader.has("merge_feedback"))
    log::info("reset: the error feedback of --wire-format is now zero");
  if (reader.has("weights")) {
    log::info(
        "reset: all replicas go on from the mean of their weights and from one replica's Adam moments, and the outer "
        "momentum of --local-updates is now zero");
  }
}

void Resume::start_afresh(Solver& solver) {
  const char* restarts = std::getenv("SLURM_RESTART_COUNT");
  if (!way_ && mesh_.world().all().any(restarts != nullptr && std::string_view(restarts) != "0")) {
    log::warn(
        "THIS JOB WAS REQUEUED, BUT {} HOLDS NO CHECKPOINT, SO TRAINING STARTS FROM THE BEGINNING. If the earlier "
        "job saved to private folders on other nodes, stop now and copy a checkpoint to any of these nodes.",
        options_.save.save_dir.string());
  }
  solver.reset_optimizer();
  const bool is_partial = data_.model.tuning.is_partial();
  if (options_.finetune_from_model.empty()) {
    if (is_partial) return start_partially(solver.model(), nullptr, options_.seed, decision_.header, {}, mesh_);
    return initialise_weights(solver.model(), options_.seed);
  }
  std::optional<ModelFile> file;
  mesh_.world().together([&] {
    file.emplace(options_.finetune_from_model, options_.start_model, options_.base_model);
    // TrainingData has checked the ids of a model that was described before.
    if (const ModelDescription* start = file->description(); start != nullptr && !options_.start_model) {
      data_.train().check_ids(start->model, start->tokenizers, options_.finetune_from_model);
    }
  });
  const Path keep_in = folder_in_care(saver_, options_);
  if (is_partial || as_tuned_in(*file, data_.model).tuning.is_partial())
    return start_partially(solver.model(), &*file, options_.seed, decision_.header, keep_in, mesh_);
  file->load(solver.model(), mesh_);
  const bool is_rounded = options_.solver.state_precision != DType::f32;
  decision_.header.start_model.weights =
      is_rounded ? file->weights_hash(data_.model, mesh_.world()) : weights_hash(solver.model(), mesh_);
  log::info("start weights: {}", options_.finetune_from_model.string());
}

CheckpointHeader Resume::start(Solver& solver, int threads) {
  load(solver);
  if (found_ && data_.model.tuning.is_partial()) {
    decision_.header.base = restore_base(solver.model(), *found_, finder_.tokenizers(*found_), options_,
                                         folder_in_care(saver_, options_), mesh_);
  }
  finder_.report_damage(facts_.folders, saver_ != nullptr);
  for (const auto& [text, is_warning] : decision_.log) log::write(is_warning ? "WARNING" : "INFO", "weft", text);
  if (decision_.resets_optimizer) solver.reset_optimizer();
  solver.seal_state(decision_.header.progress.updates);
  decision_.header.threads = threads;
  mesh_.world().together([&] { record_start_token(decision_.header, found_, data_); });
  record_descent();
  if (!found_) return decision_.header;

  const CheckpointHeader& before = found_->header;
  set_last_words(fmt::format("The last checkpoint is {} (update {}).", found_->path.string(), before.progress.updates));
  if (options_.solver.reproducible && before.threads != threads) {
    log::warn("changed: {} threads per rank, not {}, so the bits may differ from an unbroken run's", threads,
              before.threads);
  }
  const std::string parts = before.options.contains("context-parallel") ? before.option("context-parallel") : "1";
  if (parts != std::to_string(options_.context_parallel)) {
    log::write(options_.solver.reproducible ? "WARNING" : "INFO", "weft",
               fmt::format("with --context-parallel {} in place of {}, the run has the same samples and dropout, but "
                           "other rounding, so the bits will differ from an unbroken run's",
                           options_.context_parallel, parts));
  }
  if (saver_ != nullptr && decision_.is_saved && found_->group == mesh_.group()) saver_->has_loaded(before);
  return decision_.header;
}

std::optional<Tokenizers> Resume::saved_tokenizers() const {
  return found_ ? std::optional(finder_.tokenizers(*found_)) : std::nullopt;
}

}  // namespace weft
