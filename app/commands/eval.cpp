#include <cmath>

#include "app/choices_run.hpp"
#include "app/flags/common_flags.hpp"
#include "app/flags/translation_flags.hpp"
#include "app/loaded_model.hpp"
#include "app/word_probs.hpp"
#include "core/activity.hpp"
#include "core/limits.hpp"
#include "core/log.hpp"
#include "core/text.hpp"
#include "infer/model_search.hpp"
#include "infer/scoring.hpp"
#include "interop/hf_pairs.hpp"
#include "run/language_pairs.hpp"
#include "run/training_data.hpp"
#include "telemetry/metrics.hpp"
#include "tokenize/special_tokens.hpp"
#include "train/bleu_validation.hpp"

namespace weft {
namespace {

constexpr int64_t kDefaultMaxTokens = 4096;
constexpr int64_t kBatchesInFlight = 8;

class EvalCommand final : public Command {
 public:
  void declare(Flags& flags) override {
    flags.section("Data", Flags::Scope::job);
    flags.add("gen-subset", subset_, "The split to score.");
    declare_batches(flags, batches_);
    flags.tell_default("tokens-per-sample", fmt::format("as in training, or else {}", batches_.tokens_per_sample));
    flags.tell_default("sample-break-mode", "as in training, or else none");
    flags.tell_default("max-tokens",
                       fmt::format("--batch-size decides, or else {} or the longest sample", kDefaultMaxTokens));
    flags.add("context-window", context_window_,
              "Each sample first re-reads this many earlier tokens, without scoring them.");
    flags.add("skip-invalid-size-inputs-valid-test", batches_.skip_invalid_size, "Skip samples that are too long.");
    flags.add("metrics-file", metrics_file_, "Append the result here, as a line of JSON.");
    flags.add("output-word-probs", prints_words_, "Print each token's log-probability, in a line for each sample.");
    choices_.declare(flags);
    flags.section("Translation", Flags::Scope::job);
    declare_bleu(flags, bleu_);
    model_.declare(flags);
  }

  void check(Flags& flags) override {
    choices_.check(flags, model_.data);
    if (prints_words_) log::use_standard_error();
    flags.require("data", "the folder that `weft prep` wrote");
    flags.require("path", "the checkpoint to score");
  }

  int run(const Job& job) override {
    if (choices_.is_on) {
      if (batches_.batch_size == 0 && batches_.max_tokens == 0) batches_.max_tokens = kDefaultMaxTokens;
      evaluate_choices(choices_, model_, batches_, metrics_file_, job);
      return 0;
    }
    LoadedModel loaded(model_, job);
    loaded.allow_several_pairs();
    loaded.open(subset_, batches_.tokens_per_sample);
    ModelUse use{.mode = Mode::evaluate, .batches_in_flight = kBatchesInFlight};
    std::optional<SearchPlan> search;
    check_with_model(job, [&](Flags& flags) {
      flags.note_unless(!loaded.translates(), {"context-window"}, "in translation");
      if (prints_words_ && loaded.translates())
        throw InputError("--output-word-probs is for language models. `weft generate` has P- lines for translations.");
      check_bleu(flags, bleu_, loaded.translates(), loaded.spec().arch);
      batches_ = batch_options(flags, loaded);
      for (Split* split : loaded.splits()) {
        split->make_plan(batches_, context_window_);
        split->plan->begin_documents_with(
            loaded.translates() ? decoder_start(loaded.spec())
                                : document_start(loaded.tokenizers().target, loaded.spec().decoder.vocabulary));
        use.limits = covering(split->plan->limits(), use.limits);
      }
      if (!bleu_.eval_bleu) return;
      search = plan_search(loaded, use.limits);
      search->extend(use);
    });

    ShardedModel& model = loaded.load(use);
    Metrics metrics(metrics_file_, job.world);
    Tally tally(loaded.device(), loaded.arena());
    std::optional<Translator> translator;
    if (search) translator.emplace(*search, model, loaded.device(), loaded.arena());
    std::optional<WordProbs> words;
    if (prints_words_) words.emplace(loaded, batches_, context_window_);
    std::vector<SplitScore> scores;
    for (const Split* split : loaded.splits()) {
      const Stopwatch watch;
      const Totals totals =
          *Scorer{model, tally, loaded.mesh()}.score(*split->plan, split->name, words ? &words->breakdown() : nullptr);
      loaded.check_finite(totals.loss);
      scores.push_back({split->name, split->whole, totals, watch.seconds()});
      if (!translator) continue;
      score_translations(*split, loaded.spec(), loaded.tokenizers().target, bleu_, *translator, loaded.mesh(), nullptr,
                         scores.back().totals);
    }
    report(with_whole_subsets(scores), metrics, loaded.description() != nullptr ? loaded.description()->updates : 0);
    return 0;
  }

 private:
  SearchPlan plan_search(const LoadedModel& loaded, const BatchLimits& limits) const {
    const ModelSpec& spec = loaded.spec();
    if (loaded.tokenizers().target.kind.empty())
      throw InputError("--eval-bleu needs text, and {} has no tokenizer. Attach one with --bpe.", model_.path.string());
    return {
        search_for_model(bleu_.beam, spec, decoder_start(spec), loaded.tokenizers().target, loaded.languages().target),
        spec, std::min(limits.length, spec.encoder->max_positions), 0, limits.tokens};
  }

  // The last line is that of the whole split.
  static void report(const std::vector<SplitScore>& scores, Metrics& metrics, int64_t updates) {
    const auto text_of = [](const Totals& totals) {
      std::string loss =
          fmt::format("Loss (base 2): {:.4f}, Perplexity: {:.2f}", totals.loss_bits(), std::exp2(totals.loss_bits()));
      if (!totals.bleu || !totals.chrf) return loss;
      return fmt::format("{}, BLEU: {:.2f} (tok:{}), chrF: {:.2f}", loss, *totals.bleu, totals.bleu_tokenizer,
                         *totals.chrf);
    };
    for (const SplitScore& score : scores) {
      metrics.valid(score.name, updates, score.totals);
      if (!score.whole.empty()) log::info("{}: {}", score.name, text_of(score.totals));
    }
    const SplitScore& whole = scores.front();
    log::info("Evaluated {} tokens in {:.1f}s ({:.2f} tokens/s)", format_count(whole.totals.tokens), whole.seconds,
              static_cast<double>(whole.totals.tokens) / whole.seconds);
    if (whole.totals.inputs != whole.totals.tokens) {
      log::info("The model read {} tokens for them ({:.2f} tokens/s)", format_count(whole.totals.inputs),
                static_cast<double>(whole.totals.inputs) / whole.seconds);
    }
    log::info("{}", text_of(whole.totals));
  }

  // Samples are cut as they were in training, unless the flags say otherwise.
  BatchOptions batch_options(const Flags& flags, LoadedModel& loaded) const {
    BatchOptions batches = batches_;
    if (const ModelDescription* stored = loaded.description()) {
      Flags recorded;
      declare_batches(recorded, batches);
      for (const char* name : {"tokens-per-sample", "sample-break-mode"}) {
        const auto value = stored->options.find(name);
        if (!flags.given(name) && value != stored->options.end())
          recorded.parse({fmt::format("--{}={}", name, value->second)});
      }
      for (const char* name : {"isolate-documents", "no-isolate-documents"}) {
        const auto value = stored->options.find(name);
        if (!batches.isolate_documents && value != stored->options.end()) recorded.set(name, value->second);
      }
      const int64_t most = std::max(limits::kUnaskedContextTokens, loaded.spec().decoder.max_positions);
      if (!flags.given("tokens-per-sample") && batches.tokens_per_sample > most) {
        log::warn("samples have {} tokens, not the {} of training. For more, give --tokens-per-sample.",
                  format_count(most), format_count(batches.tokens_per_sample));
        batches.tokens_per_sample = most;
      }
    }
    batches.shuffle = false;
    batches.max_positions = loaded.spec().decoder.max_positions;
    if (loaded.translates()) {
      batches.max_source_positions = loaded.spec().encoder->max_positions;
    } else if (loaded.spec().decoder.takes_any_length()) {
      batches.max_positions = std::max(batches.max_positions, batches.tokens_per_sample);
    }
    batches.has_tokens_per_sample = flags.given("tokens-per-sample");
    if (batches.packs(loaded.split()->info())) {
      batches.break_mode = batches_.break_mode;  // that of training means nothing here, and needs no warning
      // Buffers follow the longest conversation, so all of the model's positions can be had.
      if (loaded.description() != nullptr && !flags.given("max-target-positions"))
        batches.max_positions = std::max(batches.max_positions, loaded.description()->model.decoder.max_positions);
      return batches;
    }
    if (batches.batch_size == 0 && batches.max_tokens == 0)
      batches.max_tokens = std::max({kDefaultMaxTokens, batches.max_positions, batches.max_source_positions});
    return batches;
  }

  ModelFlags model_;
  std::string subset_ = "test";
  BatchOptions batches_;
  int64_t context_window_ = 0;
  bool prints_words_ = false;
  ChoiceFlags choices_;
  BleuOptions bleu_;
  Path metrics_file_;
};

}  // namespace

std::unique_ptr<Command> make_eval_command() {
  return std::make_unique<EvalCommand>();
}

}  // namespace weft
