#pragma once

#include <optional>
#include <string>

#include "batch/batch_plan.hpp"
#include "batch/pair_sampling.hpp"
#include "checkpoint/folder/retention.hpp"
#include "comm/backend.hpp"
#include "corpus/parallel_corpus.hpp"
#include "families/family.hpp"
#include "infer/beam.hpp"
#include "infer/sentence_text.hpp"
#include "interop/description.hpp"
#include "interop/tuning_choice.hpp"
#include "optim/loss_scale.hpp"
#include "optim/optimizer.hpp"
#include "optim/schedule.hpp"
#include "shard/replica_link.hpp"
#include "tokenize/language_tokens.hpp"
#include "tokenize/tokenizer_options.hpp"

// What `weft train` is told. Fields have the names of their flags.
namespace weft {

struct DataOptions {
  Path data;
  std::vector<double> data_weights;  // one for each folder of `data`; without them the folders are one corpus
  Languages languages;
  LanguageTokens language_tokens;
  PairSampling sampling;
  TokenizerOptions tokenizer;
  std::string train_subset = "train";
  std::optional<std::string> valid_subset;  // names between commas; by default "valid", if it exists
  BatchOptions batches;
  std::optional<int64_t> batch_size_valid;
  std::optional<int64_t> max_tokens_valid;
  bool skip_invalid_size_inputs_valid_test = false;
  int64_t update_freq = 1;
  std::optional<int64_t> batches_per_update;
  std::optional<int64_t> tokens_per_update;
};

struct SolverOptions {
  OptimizerOptions optimizer;
  LossScaleOptions loss_scale;
  LinkOptions link;
  double clip_norm = 0;
  double label_smoothing = 0;
  double z_loss = 0;
  bool sentence_avg = false;
  bool reproducible = false;
  int expert_parallel = 1;
  Recompute recompute = Recompute::none;
  DType state_precision = DType::f32;
  DType reduce_precision = DType::f32;

  // These two spend memory to spare the links inside a group. The plan decides what no flag has.
  std::optional<bool> keep_gathered;  // --no-reshard-after-forward
  std::optional<bool> reduce_once;    // --reduce-every update
};

struct ValidationOptions {
  bool disable_validation = false;
  int64_t validate_interval = 1;
  int64_t validate_interval_updates = 0;
  int64_t validate_after_updates = 0;
  int64_t patience = -1;
  std::string valid_choices;  // files between commas
};

// Whether a value of --best-checkpoint-metric is one of the scores of --eval-bleu, of which a higher is better.
inline bool scores_translations(const std::string& metric) {
  return metric == "bleu" || metric == "chrf";
}

struct BleuOptions {
  bool eval_bleu = false;
  BeamOptions beam;
  std::string beam_text;  // as it was given
  TextOptions text;
  std::string tokenizer;  // sacreBLEU's name for it; empty to go by the target language
  bool tokenized = false;
  bool print_samples = false;

  std::string tokenizer_name() const { return tokenized ? "none" : tokenizer; }
};

// Things to do once, as the run starts or starts again.
struct RestartOptions {
  Path restore_file;
  int64_t skip_updates = 0;
  bool reset_optimizer = false;
  bool reset_lr_scheduler = false;
  bool reset_dataloader = false;
  bool reset_meters = false;
};

struct SaveOptions {
  Path save_dir = "checkpoints";
  bool no_save = false;
  double save_interval_minutes = 30;
  bool blocking_saves = false;
  std::string after_save;
  RetentionOptions retention;
};

enum class LogFormat { automatic, bar, simple, json, none };

struct LogOptions {
  LogFormat log_format = LogFormat::automatic;
  bool no_progress_bar = false;
  int64_t log_interval = 100;
  Path metrics_file;
  Path tensorboard_logdir;
};

struct TrainOptions {
  DataOptions data;
  ModelOptions model;
  TuningOptions tuning;
  Path finetune_from_model;
  std::optional<ModelDescription> start_model;  // what that says of itself. Without --arch it is the run's model.
  Path base_model;                              // where its base is now, if it has one
  uint64_t seed = 1;
  std::string shard_size = "node";
  int context_parallel = 1;
  std::optional<UnitSize> unit_size;  // by default the largest that fits
  BackendOptions backend;
  SolverOptions solver;
  ScheduleOptions schedule;  // has --max-update
  int64_t max_epoch = 0;
  double stop_min_lr = -1;
  double stop_time_hours = 0;
  int64_t hash_interval = 500;
  ValidationOptions validation;
  BleuOptions bleu;
  RestartOptions restart;
  SaveOptions save;
  LogOptions log;

  std::string program;                      // this version of Weft
  OptionValues values;                      // every flag, as text
  std::vector<std::string> training_flags;  // those of them that change what is learnt

  // Whether a save may have an update after it, for a launch that finds this many done.
  bool may_save_in_background(int64_t updates_done) const {
    const bool ends_at_once = schedule.max_update > 0 && schedule.max_update - updates_done <= 1;
    return !save.no_save && !save.blocking_saves && !ends_at_once;
  }

  bool adopts_model() const { return model.arch.empty() && start_model; }
  const std::string& arch() const { return adopts_model() ? start_model->model.arch : model.arch; }
  bool translates() const { return adopts_model() ? start_model->model.encoder.has_value() : model.translates(); }

  // For data with these ids.
  ModelSpec model_for(const Vocabulary& vocabulary, const std::optional<Vocabulary>& source = {}) const {
    const int64_t length = data.batches.tokens_per_sample;
    const Vocabulary& ids = start_model ? start_model->model.decoder.vocabulary : vocabulary;
    ModelSpec spec = adopts_model() ? adopt_model(start_model->model, model.flags, length, finetune_from_model.string())
                                    : configure_model(model, ids, length, source);
    if (start_model) spec.tuning = start_model->model.tuning;
    apply_tuning(spec, tuning);
    return spec;
  }
};

}  // namespace weft
