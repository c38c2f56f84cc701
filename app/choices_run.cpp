#include "app/choices_run.hpp"

#include <nlohmann/json.hpp>
#include <utility>

#include "app/standard_streams.hpp"
#include "core/folder.hpp"
#include "core/log.hpp"
#include "core/text.hpp"
#include "run/choice_scores.hpp"
#include "telemetry/metrics.hpp"

namespace weft {
namespace {

// Buffers follow the longest item, so all of the model's positions can be had.
int64_t positions_of(const LoadedModel& loaded, const Flags& flags) {
  const int64_t room = loaded.spec().decoder.max_positions;
  return flags.given("max-target-positions") ? room : loaded.description()->model.decoder.max_positions;
}

void print_scores(const ChoiceSet& set, const ChoiceScores& result, const World& world) {
  NumberedTexts texts;
  for (size_t i = 0; world.is_root() && i < result.items.size(); ++i) {
    const ChoiceItem& item = set.items()[i];
    const auto& [scores, best, best_norm] = result.items[i];
    const nlohmann::ordered_json line{
        {"line", item.line}, {"answer", item.answer}, {"best", best}, {"best_norm", best_norm}, {"scores", scores}};
    texts.emplace_back(item.line, line.dump() + "\n");
  }
  print_in_order(std::move(texts), world);
}

}  // namespace

void ChoiceFlags::declare(Flags& flags) {
  flags.section("Multiple choice", Flags::Scope::job);
  flags.add("choices", is_on, "DATA is a file of JSON lines with context, choices and answer. Give the accuracy.");
  flags.add("output-choice-scores", prints_scores, "Print each item's log-probabilities, as a line of JSON.");
}

void ChoiceFlags::check(Flags& flags, const Path& data) const {
  if (!is_on && data.extension() == ".jsonl" && kind_of(data) != PathKind::folder) {
    throw InputError("{} is no folder of token files. Run `weft prep` on it, or give --choices if it has such items.",
                     data.string());
  }
  flags.note_unless(is_on, {"output-choice-scores"}, "without --choices");
  if (!is_on) return;
  flags.require("data", "the file of items, in JSON Lines");
  flags.note_unless(false,
                    {"gen-subset", "context-window", "skip-invalid-size-inputs-valid-test", "output-word-probs",
                     "tokens-per-sample", "sample-break-mode", "required-batch-size-multiple", "isolate-documents",
                     "no-isolate-documents", "source-lang", "target-lang"},
                    "with --choices");
  flags.note_unless(false, flags.names_in({"Translation"}), "with --choices");
  if (prints_scores) log::use_standard_error();
}

void evaluate_choices(const ChoiceFlags& choices, ModelFlags model, const BatchOptions& batches,
                      const Path& metrics_file, const Job& job) {
  const Path file = std::exchange(model.data, {});
  LoadedModel loaded(model, job);
  std::optional<ChoiceSet> set;
  job.world.together([&] {
    set.emplace(file);
    if (loaded.description() != nullptr && !loaded.translates()) return;
    throw InputError("--choices needs a language model with its vocabulary, and {} {}", model.path.string(),
                     loaded.translates() ? "translates." : "has only weights. Give a checkpoint or a folder.");
  });
  loaded.open("", 0);
  job.world.together([&] { set->encode(loaded.spec(), loaded.tokenizers().target, positions_of(loaded, job.flags)); });
  set->check_same_on_all_ranks(job.world);
  set->pack({.tokens = batches.max_tokens > 0 ? batches.max_tokens : INT32_MAX,
             .sequences = batches.batch_size > 0 ? batches.batch_size : INT32_MAX});

  Metrics metrics(metrics_file, job.world);
  ShardedModel& sharded = loaded.load({.mode = Mode::evaluate, .limits = set->limits()});
  Tally tally(loaded.device(), loaded.arena());
  PartLosses losses(PartLosses::Part::sequence, set->limits(), loaded.device(), loaded.arena());
  const ChoiceScores result = *score_choices(*set, {sharded, tally, loaded.mesh()}, losses);
  loaded.check_finite(result.accuracy);
  if (choices.prints_scores) print_scores(*set, result, job.world);
  metrics.choices(result, loaded.description()->updates);
  log::info("Scored {} of {} in {:.1f}s", count_of(set->choices(), "choice"),
            count_of(std::ssize(result.items), "item"), result.seconds);
  log::info("accuracy: {:.4f}, accuracy_norm: {:.4f}", result.accuracy, result.accuracy_norm);
}

}  // namespace weft
