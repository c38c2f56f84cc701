#include "app/flags/train_flags.hpp"

#include <algorithm>
#include <set>

#include "app/flags/common_flags.hpp"
#include "app/flags/language_flags.hpp"
#include "app/flags/train_groups.hpp"
#include "app/flags/translation_flags.hpp"
#include "app/loaded_model.hpp"
#include "core/folder.hpp"
#include "core/text.hpp"
#include "interop/hf_folder.hpp"
#include "interop/hf_pairs.hpp"
#include "run/language_pairs.hpp"

namespace weft {
namespace {

using Scope = Flags::Scope;

void declare_files(Flags& flags, TrainOptions& options) {
  flags.section("Files", Scope::host);
  flags.add("data", options.data.data,
            "DATA: a folder that `weft prep` wrote, a fairseq data-bin, or several between colons.");
  flags.add("save-dir", options.save.save_dir, "Where checkpoints go. The same command resumes from there.");
  flags.add("finetune-from-model", options.finetune_from_model,
            "Start from a checkpoint, a Hugging Face or PEFT folder or a .safetensors file. Most need no --arch.");
  declare_base_model(flags, options.base_model);
  flags.add("restore-file", options.restart.restore_file,
            "Go back to this checkpoint. A repeat of the command then resumes as usual.");
  flags.add("metrics-file", options.log.metrics_file,
            "Gets a line of JSON for each update and validation. By default metrics.jsonl in --save-dir.");
  flags.add("tensorboard-logdir", options.log.tensorboard_logdir, "Where to write event files for TensorBoard.");
  flags.add("after-save", options.save.after_save, "A program to run on each new checkpoint, with no shell.");
}

// Without the brackets, 70,30 would be taken for one number with a decimal comma.
void declare_data_weights(Flags& flags, std::vector<double>& weights) {
  const auto set = [&weights](const std::string& text) {
    weights = parse_reals("(" + text + ")", {0, 1e30});
    if (std::ranges::max(weights) == 0) throw InputError("leaves nothing to train on. Give a weight above 0.");
  };
  flags.add_custom(
      "data-weights", set, [&weights] { return show_reals(weights); },
      "With DATA a:b, each corpus's share of the tokens, like 0.7,0.3. Without it they are joined end to end.");
}

void declare_numerics(Flags& flags, TrainOptions& options) {
  LossScaleOptions& scale = options.solver.loss_scale;
  flags.section("Precision", Scope::job);
  declare_precision(flags, options.backend.dtype);
  flags.add("fp16-init-scale", scale.initial, "The loss scale that --fp16 starts with.", {1e-9});
  flags.add("fp16-scale-window", scale.window,
            "Updates without overflow before the loss scale doubles. By default 16384 / batches per update.",
            kPositive);
  flags.add("fp16-scale-tolerance", scale.tolerance,
            "The share of updates that may overflow before the loss scale halves.", {0, 1});
  flags.add("min-loss-scale", scale.minimum, "Stop if the loss scale falls this low.", {1e-12});
  flags.add("threshold-loss-scale", scale.threshold, "Never let the loss scale fall below this.");
  const Names<DType> precisions{{{"fp32", DType::f32}, {"bf16", DType::bf16}}};
  flags.add_choice(
      "state-precision", options.solver.state_precision, precisions,
      "The type of the master weights, the accumulated gradient and Adam's moments. bf16 rounds stochastically.");
  flags.add_choice("reduce-precision", options.solver.reduce_precision, precisions,
                   "The type in which a shard group reduce-scatters its gradients.");
  flags.add("reproducible", options.solver.reproducible,
            "Give the same weights, to the bit, on any number and layout of ranks.");
  flags.add("seed", options.seed, "Decides the start weights, the order of data and dropout.");
}

void declare_ranks(Flags& flags, TrainOptions& options, MemoryFlags& memory) {
  flags.section("Ranks and memory", Scope::job);
  declare_placement(flags, options.backend, options.shard_size);
  flags.add("context-parallel", options.context_parallel,
            "Ranks of a shard group that share each micro-batch's tokens, for long samples. An update keeps its size.",
            {1, 1e6});
  flags.add("update-freq", options.data.update_freq,
            "Gradient accumulation: micro-batches per rank in an update. A resumed run keeps the update's size.",
            {1, 1e9});
  memory.declare(flags, options);
  flags.add("hash-interval", options.hash_interval,
            "Updates between comparisons of the replicas' weights, if there are several.");
  flags.add("audit-interval", options.audit_interval,
            "Updates between audits, which find a rank that computes wrongly; 0 is none, even at spikes.", {0, 1e9});
}

void declare_stopping(Flags& flags, TrainOptions& options) {
  flags.section("When to stop", Scope::job);
  flags.add("max-update", options.schedule.max_update, "Stop after this many updates; 0 is no limit.");
  flags.add("max-epoch", options.max_epoch, "Stop after this many epochs; 0 is no limit.");
  flags.add("stop-min-lr", options.stop_min_lr, "Stop after an epoch that ends at or below this rate, once warmed up.",
            kAnyNumber);
  flags.add("stop-time-hours", options.stop_time_hours,
            "Save, and exit with 75, this many hours after the launch; 0 is no limit.");
  flags.add("patience", options.validation.patience, "Stop after this many validations that were no better.", {-1});
  flags.add_choice("on-divergence", options.on_divergence,
                   Names<OnDivergence>{{{"stop", OnDivergence::stop}, {"rewind", OnDivergence::rewind}}},
                   "What to do if the loss or gradient is not finite. rewind goes back to good weights, and skips the "
                   "batches at fault.");
  flags.add("max-rewinds", options.max_rewinds, "Stop at a divergence after this many rewinds.", kPositive);
}

void declare_validation(Flags& flags, TrainOptions& options) {
  flags.section("Validation", Scope::job);
  flags.add("valid-subset", options.data.valid_subset,
            "The splits to validate, between commas. The first picks the best checkpoint. By default valid.");
  flags.add_paths("valid-choices", options.validation.valid_choices,
                  "Files of multiple-choice items, between commas, whose accuracy each validation gives.");
  flags.add("disable-validation", options.validation.disable_validation, "Never validate.");
  flags.add("validate-interval", options.validation.validate_interval,
            "Validate every this many epochs, and at each save by --save-interval-updates.", kPositive);
  flags.add("validate-interval-updates", options.validation.validate_interval_updates,
            "Validate every this many updates; 0 is never.");
  flags.add("validate-after-updates", options.validation.validate_after_updates,
            "No validation, or save by updates, before this.");
  flags.add("batch-size-valid,max-sentences-valid", options.data.batch_size_valid,
            "Samples in a micro-batch of validation. By default --batch-size.", {1, 1 << 30});
  flags.add("max-tokens-valid", options.data.max_tokens_valid,
            "Tokens in a micro-batch of validation. By default --max-tokens.", {1, 1 << 30});
  flags.add("skip-invalid-size-inputs-valid-test", options.data.skip_invalid_size_inputs_valid_test,
            "Skip samples that are too long, in training too.");
}

void declare_log(Flags& flags, TrainOptions& options) {
  flags.section("Log", Scope::job);
  flags.add_choice("log-format", options.log.log_format,
                   Names<LogFormat>{{{"simple", LogFormat::simple},
                                     {"json", LogFormat::json},
                                     {"tqdm", LogFormat::bar},
                                     {"none", LogFormat::none}}},
                   "By default simple, with a progress bar on a terminal.");
  flags.add("log-interval", options.log.log_interval, "Updates between lines of the log.", kPositive);
  flags.add("no-progress-bar", options.log.no_progress_bar, "No bar, even on a terminal.");
}

void declare_checkpoints(Flags& flags, TrainOptions& options) {
  RetentionOptions& keep = options.save.retention;
  flags.section("Checkpoints", Scope::job);
  flags.add("no-save", options.save.no_save, "Write no checkpoints.");
  flags.add("save-interval", keep.save_interval, "Save every this many epochs.", kPositive);
  flags.add("save-interval-updates", keep.save_interval_updates, "Save every this many updates; 0 is never.");
  flags.add("save-interval-minutes", options.save.save_interval_minutes,
            "Also save this many minutes after the last save; 0 is never.");
  flags.add("blocking-saves", options.save.blocking_saves,
            "Make training wait for each save. That needs no copy of the state in host memory.");
  flags.add("keep-interval-updates", keep.keep_interval_updates,
            "How many checkpoints of --save-interval-updates to keep; -1 is all.", {-1});
  flags.add("keep-interval-updates-pattern", keep.keep_interval_updates_pattern,
            "Also keep the checkpoints whose update is a multiple of this.", {-1});
  flags.add("keep-last-epochs", keep.keep_last_epochs, "How many epochs' checkpoints to keep; -1 is all.", {-1});
  flags.add("keep-best-checkpoints", keep.keep_best_checkpoints,
            "Keep this many of the best checkpoints, named by their scores.", {-1});
  flags.add("no-epoch-checkpoints", keep.no_epoch_checkpoints, "Keep no checkpoint for each epoch.");
  flags.add("no-last-checkpoints", keep.no_last_checkpoints, "Write no checkpoint_last.h5.");
  flags.add_one_of("best-checkpoint-metric", keep.best_checkpoint_metric, {"loss", "nll_loss", "ppl", "bleu", "chrf"},
                   "The validation score that picks the best checkpoint.");
  flags.add("maximize-best-checkpoint-metric", keep.maximize_best_checkpoint_metric, "A higher score is better.");

  RestartOptions& restart = options.restart;
  flags.section("Done once, as the run starts again", Scope::job);
  flags.add("skip-updates", restart.skip_updates, "Skip the data of this many updates.", {0, 1e9});
  flags.add("reset-optimizer", restart.reset_optimizer, "Zero the optimizer's moments and the update count.");
  flags.add("reset-lr-scheduler", restart.reset_lr_scheduler,
            "Under wsd, accept that the rate jumps because the decay has moved.");
  flags.add("reset-dataloader", restart.reset_dataloader, "Go to the start of epoch 1.");
  flags.add("reset-meters", restart.reset_meters, "Forget the best score and the patience used.");
}

void note_unused_flags(Flags& flags, const TrainOptions& options) {
  flags.note_unless(
      options.backend.dtype == DType::f16,
      {"fp16-init-scale", "fp16-scale-window", "fp16-scale-tolerance", "min-loss-scale", "threshold-loss-scale"},
      "without --fp16");
  flags.note_unless(!options.data.batches_per_update && !options.data.tokens_per_update, {"update-freq"},
                    "beside --batches-per-update or --tokens-per-update");
  flags.note_unless(!options.save.no_save,
                    {"after-save", "save-interval-minutes", "blocking-saves", "keep-interval-updates",
                     "keep-interval-updates-pattern", "keep-last-epochs", "keep-best-checkpoints"},
                    "with --no-save");
  flags.note_unless(options.save.retention.save_interval_updates > 0,
                    {"keep-interval-updates", "keep-interval-updates-pattern"}, "without --save-interval-updates");
  flags.note_unless(!options.validation.disable_validation,
                    {"valid-subset", "valid-choices", "validate-interval", "validate-interval-updates",
                     "batch-size-valid", "max-tokens-valid", "patience", "keep-best-checkpoints",
                     "best-checkpoint-metric", "maximize-best-checkpoint-metric"},
                    "with --disable-validation");
  flags.note_unless(options.on_divergence == OnDivergence::rewind, {"max-rewinds"}, "without --on-divergence rewind");
  flags.note_unless(!options.save.retention.no_epoch_checkpoints, {"keep-last-epochs"}, "with --no-epoch-checkpoints");
  flags.note_unless(flags.value("no-token-positional-embeddings") != "true", {"decoder-learned-pos"},
                    "with --no-token-positional-embeddings");
}

// The model's structure is compared by what it comes to, and so is the size of an update.
std::vector<std::string> training_flags(const Flags& flags) {
  std::vector<std::string> names =
      flags.names_in({"Model", "Batches", "Optimizer", "Learning rate", "Precision", "Slow links"});
  std::vector<std::string> apart = arch_flag_names();
  apart.insert(apart.end(), {"task", "criterion", "new-tokens", "train-subset", "batches-per-update",
                             "tokens-per-update", "reproducible"});
  std::erase_if(names, [&](const std::string& name) { return std::ranges::count(apart, name) > 0; });
  names.emplace_back("lora-dropout");
  return names;
}

// As if they had been given, so that checkpoints record them. A rate that differs within the model is no flag's.
void take_defaults(const Flags& flags, TrainOptions& options) {
  const ModelSpec& stored = options.start_model->model;
  std::set<std::string> seen;
  for_each_field(stored, [&](const Field& field, const Value& value) {
    if (!field.for_training || flags.given(field.flag())) return;
    const bool is_first = seen.insert(field.key).second;
    std::optional<Value>& flag = options.model.flags[field.flag()];
    flag = is_first || flag == value ? std::optional(value) : std::nullopt;
  });
  int64_t& length = options.data.batches.tokens_per_sample;
  if (!flags.given("tokens-per-sample") && !stored.encoder) length = std::min(length, stored.decoder.max_positions);
}

}  // namespace

void TrainFlags::declare(Flags& flags) {
  declare_files(flags, options);
  flags.section("Model", Scope::job);
  declare_task(flags, task);
  declare_arch(flags, options.model, true);
  flags.add("new-tokens", new_tokens,
            "Tokens that you added to the pretrained model's tokenizer, between commas. Their embeddings start as the "
            "mean of the others.");
  flags.add_one_of("criterion", criterion, {"cross_entropy", "label_smoothed_cross_entropy"}, "The loss.");
  flags.add("label-smoothing", options.solver.label_smoothing,
            "The share of the target's probability that is spread over all tokens.", kFraction);
  flags.add("z-loss", options.solver.z_loss,
            "Also minimise this times log(Z)^2, where Z is the softmax's denominator. 1e-4 is usual.", {0, 1});
  flags.add("sentence-avg", options.solver.sentence_avg, "Divide the loss by the sentences, not the tokens.");

  declare_tuning(flags, options.tuning);

  flags.section("Translation", Scope::job);
  declare_languages(flags, options.data.languages);
  declare_bleu(flags, options.bleu);
  declare_language_tokens(flags, options.data.language_tokens);
  declare_pair_sampling(flags, options.data.sampling);
  declare_tokenizer(flags, options.data.tokenizer);

  flags.section("Batches", Scope::job);
  flags.add("train-subset", options.data.train_subset, "The split to train on.");
  declare_data_weights(flags, options.data.data_weights);
  declare_batches(flags, options.data.batches);
  flags.add("batches-per-update", options.data.batches_per_update,
            "Micro-batches per update, over the whole job. By default ranks x --update-freq.", {1, 1e9});
  flags.add("tokens-per-update", options.data.tokens_per_update,
            "The global batch size: tokens per update, over the whole job, if every micro-batch is full.", {1, 1e12});

  declare_optimizer(flags, options.solver);
  declare_schedule(flags, options.schedule);
  declare_numerics(flags, options);
  declare_ranks(flags, options, memory);
  declare_stopping(flags, options);
  declare_validation(flags, options);
  declare_log(flags, options);
  declare_link(flags, options.solver.link);
  declare_checkpoints(flags, options);
}

void TrainFlags::check(Flags& flags) {
  if (flags.given("base-model"))
    flags.require("finetune-from-model", "the model to start from; --base-model only says where an adapter's base is");
  if (!flags.given("finetune-from-model"))
    flags.require("arch",
                  "the model to train from scratch, which `weft train --help arch` lists. To start from a pretrained "
                  "model, give --finetune-from-model instead");
  if (!new_tokens.empty()) flags.require("finetune-from-model", "the folder whose tokenizer has the --new-tokens");
  // Conversations need no size, and only the data tells whether it has them.
  if (!flags.given("max-tokens") && (!flags.given("data") || options.translates()))
    flags.require("batch-size", "the samples in a micro-batch (or give --max-tokens)");
  options.data.batches.has_tokens_per_sample = flags.given("tokens-per-sample");
  if (options.data.batches_per_update && options.data.tokens_per_update) {
    throw InputError("--batches-per-update and --tokens-per-update say the same thing. Give only one.");
  }
  if (options.solver.label_smoothing > 0 && criterion == "cross_entropy") {
    throw InputError("--label-smoothing needs --criterion label_smoothed_cross_entropy.");
  }
  if (const Path& file = options.restart.restore_file;
      file.extension() == ".pt" || file.extension() == ".safetensors") {
    throw InputError(
        "--restore-file {} is not one of Weft's checkpoints. To start from its weights, give it to "
        "--finetune-from-model, a .pt file after converting it with weft-from-fairseq.",
        file.string());
  }
  if (const RetentionOptions& keep = options.save.retention;
      keep.maximize_best_checkpoint_metric && !scores_translations(keep.best_checkpoint_metric)) {
    throw InputError(
        "--maximize-best-checkpoint-metric would keep the worst model, since a lower {} is better. Leave it out, or "
        "give --best-checkpoint-metric bleu or chrf.",
        keep.best_checkpoint_metric);
  }
  options.training_flags = training_flags(flags);
  if (flags.given("arch")) check_against_arch(flags);
  memory.check(flags, options.solver);
  check_link(flags, options);
  check_optimizer(flags, options.solver.optimizer);
  check_schedule(flags, options);
  note_unused_flags(flags, options);
}

void TrainFlags::check_against_arch(Flags& flags) const {
  const bool translates = options.translates();
  check_task(flags, task, options.arch(), translates);
  check_language_tokens(flags, task, translates, false);
  check_pair_sampling(flags, options.data.sampling);
  check_bleu(flags, options);
  if (translates && flags.given("data-weights")) {
    throw InputError(
        "--data-weights mixes the corpora of a language model, and this one translates. Leave it out. To weight pairs "
        "of languages, give --lang-pairs and --sampling-method.");
  }
  if (translates && options.data.tokens_per_update)
    flags.require("max-tokens", "it gives --tokens-per-update its micro-batches' size");
}

void TrainFlags::adapt_start_model(const Flags& flags) {
  const Path& path = options.finetune_from_model;
  std::optional<ModelDescription>& start = options.start_model;
  if (!new_tokens.empty() && is_present(path)) {  // a run that has begun can do without it
    if (!start || kind_of(path) != PathKind::folder || !is_present(path / kHfConfig))
      throw InputError("--new-tokens needs a Hugging Face folder, which {} is not. Export it first.", path.string());
    mark_new_tokens(*start, split(new_tokens, ','));
  }
  for (const std::string side : {"encoder", "decoder"}) {
    // fairseq's flags, which take no other value than 0.
    if (start && flags.has(side + "-layerdrop") && flags.given(side + "-layerdrop")) turn_off_layerdrop(*start, side);
  }
}

void TrainFlags::open_start_model(const Job& job, decltype(describe_start)* describe) {
  if (options.finetune_from_model.empty()) return;
  check_with_model(job, [&](Flags& flags) {
    options.start_model = describe(options);
    adapt_start_model(flags);
    add_languages_of_data(options);
    if (flags.given("arch")) return;
    if (!options.start_model) flags.require("arch", "this .safetensors file does not say what model it holds");
    check_against_arch(flags);
    take_defaults(flags, options);
  });
  if (!options.adopts_model()) return;
  job.world.require_same(to_json(options.start_model->model), [&](const std::string&) {
    return fmt::format("{} holds another model than on {}. Copy the same files to every host.",
                       options.finetune_from_model.string(), job.world.name_of(0));
  });
}

}  // namespace weft
