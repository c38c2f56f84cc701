#include "train/training_data.hpp"

#include "core/log.hpp"
#include "core/text.hpp"

namespace weft {
namespace {

std::vector<std::string> validation_names(const TrainOptions& options) {
  if (options.validation.disable_validation) return {};
  if (options.data.valid_subset) return split(*options.data.valid_subset, ',');
  if (has_split(options.data.data, "valid")) return {"valid"};
  if (options.validation.patience > 0 || options.validation.validate_interval_updates > 0) return {"valid"};
  log::warn("{} has no split named valid, so there will be no validation", options.data.data.string());
  return {};
}

void report_skipped(const Split& split) {
  if (split.plan->skipped_samples() == 0) return;
  log::warn("{}: {} samples are longer than --max-target-positions or --max-tokens, and are skipped", split.name,
            format_count(split.plan->skipped_samples()));
}

}  // namespace

void check_same_vocabulary(const CorpusInfo& corpus, const Vocabulary& vocabulary, const TokenizerSpec& tokenizer,
                           const Path& owner) {
  const bool both_known = !corpus.tokenizer.kind.empty() && !tokenizer.kind.empty();
  if (corpus.vocabulary.size == vocabulary.size && (!both_known || corpus.tokenizer == tokenizer)) return;
  throw InputError(
      "{} ({} ids) was not made with the tokenizer of {} ({} ids). Prepare it with the same --bpe and "
      "--srcdict.",
      corpus.path.string(), corpus.vocabulary.size, owner.string(), vocabulary.size);
}

void check_same_on_all_ranks(const CorpusInfo& corpus, const World& world) {
  const std::string mine = fmt::format("{} {} {}", corpus.digest, corpus.tokens, corpus.vocabulary.size);
  const std::string first = world.all().broadcast(mine, 0);
  world.together([&] {
    if (mine == first) return;
    throw InputError("{} holds other data than on {}. Copy the same files to every host.", corpus.path.string(),
                     world.name_of(0));
  });
}

TrainingData::TrainingData(const TrainOptions& options, const World& world) {
  world.together([&] {
    const DataOptions& data = options.data;
    train = {data.train_subset, open_corpus(data.data, data.train_subset)};
    model = configure_model(options.model, info().vocabulary, data.batches.tokens_per_sample);

    // As in fairseq, training skips samples that are too long, and validation only when it is told to.
    BatchOptions batches = data.batches;
    batches.seed = options.seed;
    batches.max_positions = model.max_positions;
    batches.skip_invalid_size = batches.break_mode != BreakMode::none;
    train.plan = plan_language_modeling(*train.corpus, batches);
    report_skipped(train);

    batches.shuffle = false;
    batches.skip_invalid_size = data.skip_invalid_size_inputs_valid_test;
    batches.batch_size = data.batch_size_valid.value_or(batches.batch_size);
    batches.max_tokens = data.max_tokens_valid.value_or(batches.max_tokens);
    for (const std::string& name : validation_names(options)) {
      Split& added = valid.emplace_back(Split{name, open_corpus(data.data, name)});
      check_same_vocabulary(added.corpus->info(), info().vocabulary, info().tokenizer, info().path);
      added.plan = plan_language_modeling(*added.corpus, batches);
      report_skipped(added);
    }
  });
  check_same_on_all_ranks(info(), world);
  const int64_t most_splits = world.all().reduced(int64_t{std::ssize(valid)}, Communicator::Op::max);
  world.together([&] {
    if (std::ssize(valid) == most_splits) return;
    throw InputError("{} lacks the split valid, which other hosts have. Copy it there.", options.data.data.string());
  });
  for (const Split& added : valid) check_same_on_all_ranks(added.corpus->info(), world);
}

BatchLimits TrainingData::limits() const {
  BatchLimits most = train.plan->limits();
  for (const Split& split : valid) {
    const BatchLimits limits = split.plan->limits();
    most = {std::max(most.tokens, limits.tokens), std::max(most.sequences, limits.sequences),
            std::max(most.length, limits.length)};
  }
  return most;
}

}  // namespace weft
