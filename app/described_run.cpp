#include "app/described_run.hpp"

#include "app/loaded_model.hpp"
#include "batch/batching.hpp"
#include "core/folder.hpp"
#include "interop/hf_folder.hpp"
#include "interop/peft_config.hpp"

namespace weft {
namespace {

// The most that these options could make of any corpus.
BatchLimits limits_without_data(const BatchOptions& batches, const ModelSpec& model) {
  check_batch_options(batches);
  const bool one_length = !model.encoder && batches.break_mode == BreakMode::none;
  int64_t length = one_length ? batches.tokens_per_sample : model.decoder.max_positions;
  if (model.encoder) length = std::max(length, model.encoder->max_positions);
  if (one_length && (length > model.decoder.max_positions || (batches.max_tokens > 0 && length > batches.max_tokens))) {
    throw InputError("--tokens-per-sample {} is more than --max-tokens or --max-target-positions. Lower it.", length);
  }
  int64_t sequences = batches.batch_size > 0 ? batches.batch_size : batches.max_tokens;
  if (batches.max_tokens > 0) {
    length = std::min(length, batches.max_tokens);
    sequences = std::min(sequences, one_length ? batches.max_tokens / length : batches.max_tokens);
  }
  sequences = trim_to_multiple(batches, sequences);
  const int64_t tokens = sequences * length;
  return {batches.max_tokens > 0 ? std::min(tokens, batches.max_tokens) : tokens, sequences, length};
}

// Without a tokenizer, an item may be as long as the model allows.
int64_t choice_length_without_data(const TrainOptions& options, const ModelSpec& model) {
  const std::string& paths = options.validation.valid_choices;
  if (paths.empty()) return 0;
  const std::optional<ModelDescription>& start = options.start_model;
  if (!start || start->tokenizers.target.kind.empty()) return model.decoder.max_positions;
  return room_for(open_choice_sets(paths, model, start->tokenizers.target), model);
}

RunShape shape_without_data(const TrainOptions& options, int64_t vocab_size) {
  const BatchOptions& batches = options.data.batches;
  const ModelSpec model = options.model_for({.size = vocab_size});
  const BatchLimits train = limits_without_data(batches, model);
  if (options.validation.disable_validation) return {options, model, train, train.tokens};
  const BatchLimits valid = limits_without_data(with_validation_sizes(batches, options.data), model);
  const BatchLimits most = covering(train, valid);
  RunShape shape(options, model, most, train.tokens);
  shape.choice_length = choice_length_without_data(options, model);
  if (options.bleu.eval_bleu && model.encoder) {
    shape.search.emplace(options.bleu.beam, model, std::min(valid.length, model.encoder->max_positions), 0,
                         most.tokens);
  }
  return shape;
}

// People plan before they download a model's weights.
std::optional<ModelDescription> describe_sizes(const TrainOptions& options) {
  const Path& folder = options.finetune_from_model;
  if (folder.filename() == kHfConfig) {
    throw InputError("--finetune-from-model {} names a model's config. Give the folder that it is in.",
                     folder.string());
  }
  const std::vector<std::string> names = list_folder(folder);
  const bool has_weights =
      std::ranges::any_of(names, [](const std::string& name) { return name.ends_with(".safetensors"); });
  if (has_weights || is_present(folder / kAdapterConfig) || std::ranges::count(names, kHfConfig) == 0)
    return describe_start(options);
  return describe_hf_folder(folder);
}

void require_ids(const Flags& flags) {
  if (!flags.given("data"))
    flags.require("vocab-size", "the number of ids (or give DATA, or a model's folder as --finetune-from-model)");
}

}  // namespace

void DescribedRun::declare(Flags& flags) {
  flags.add("vocab-size", vocab_size_, "Take this many ids, without reading DATA.", {2, 0x1p31 - 1});
  train_.declare(flags);
}

void DescribedRun::check(Flags& flags) {
  if (!flags.given("finetune-from-model")) {
    if (const Path& data = train_.options.data.data;
        !flags.given("arch") && flags.given("data") && is_present(data / kHfConfig)) {
      throw InputError("{} is a model's folder, not DATA. Give it as --finetune-from-model.", data.string());
    }
    require_ids(flags);
  }
  flags.note_unless(!vocab_size_, {"data"}, "beside --vocab-size: the answer is for any corpus with that many ids");
  train_.check(flags);
}

void DescribedRun::open(const Job& job) {
  train_.open_start_model(job, describe_sizes);
  check_with_model(job, [&](Flags& flags) {
    if (!options().start_model) return require_ids(flags);
    const int64_t own = options().start_model->model.decoder.vocabulary.size;
    flags.note_unless(vocab_size_ == own, {"vocab-size"}, fmt::format("on a model that has {} ids of its own", own));
  });
  if (!vocab_size_ && job.flags.given("data")) data_.emplace(options(), job.world);
}

RunShape DescribedRun::shape() const {
  return data_ ? RunShape(options(), *data_) : shape_without_data(options(), vocab_size_.value_or(0));
}

}  // namespace weft
