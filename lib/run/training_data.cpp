#include "run/training_data.hpp"

#include <algorithm>

#include "core/log.hpp"
#include "core/text.hpp"
#include "infer/model_search.hpp"
#include "infer/translation_scores.hpp"
#include "interop/hf_pairs.hpp"
#include "run/language_pairs.hpp"
#include "run/mixed_corpora.hpp"
#include "run/untrained_rows.hpp"
#include "tokenize/chat_templates.hpp"
#include "tokenize/sentence_frame.hpp"
#include "tokenize/special_tokens.hpp"
#include "tokenize/tokenizer_match.hpp"

namespace weft {
namespace {

std::vector<std::string> validation_names(const TrainOptions& options, const std::optional<Languages>& languages,
                                          const std::vector<Languages>& pairs) {
  const ValidationOptions& validation = options.validation;
  if (validation.disable_validation) return {};
  if (options.data.valid_subset) return split(*options.data.valid_subset, ',');
  if (pairs.empty() ? has_split(options.data.data, "valid", languages)
                    : any_has_split(options.data.data, "valid", pairs))
    return {"valid"};
  if (validation.patience > 0 || options.bleu.eval_bleu) return {"valid"};
  if (!validation.valid_choices.empty()) return {};
  if (validation.validate_interval_updates > 0) return {"valid"};
  log::warn("{} has no split named valid, so there will be no validation", options.data.data.string());
  return {};
}

// A model of many languages keeps its tokens when it is tuned on one pair.
std::optional<LanguageTokens> language_tokens_for(const TrainOptions& options, const Split& train) {
  LanguageTokens flags = options.data.language_tokens;
  const Tokenizers* start = options.start_model ? &options.start_model->tokenizers : nullptr;
  if (flags.lang_pairs.empty()) {
    if (start == nullptr || !train.text.source || !language_tokens_of(start->target)) return std::nullopt;
    flags.lang_pairs = name_of(train.text.languages);
  }
  return settle_language_tokens(flags, *train.info().tokenizer, start);
}

// A model learns to stop at the token that ends its training documents. A token file need not say truly which that is.
void add_end_token(TokenizerSpec& tokenizer, const Vocabulary& vocabulary, const Corpus& corpus) {
  const CorpusInfo& info = corpus.info();
  std::vector<int32_t> ids = end_ids(tokenizer, vocabulary);
  if (std::ranges::count(ids, info.vocabulary.eos_id) > 0) return;
  int32_t last = 0;
  corpus.read_tokens(info.tokens - 1, {&last, 1});
  if (last != info.vocabulary.eos_id && info.tokenizer->kind.empty()) return;
  ids.push_back(info.vocabulary.eos_id);
  record_ids(tokenizer, kEndIdsRole, ids);
  log::info("the documents end with the id {}, which is added to the model's end tokens", ids.back());
}

void inherit_files(TokenizerSpec& own, const TokenizerSpec& saved, bool has_bpe_flag) {
  if (!has_bpe_flag && !saved.kind.empty() && (own.kind.empty() || own.kind == "none")) own.kind = saved.kind;
  // Without the start model, `own` has only the data's settings, and the model's own count for more.
  const bool saved_wins = is_pretrained(saved) && !is_pretrained(own);
  if (saved_wins) {
    for (const char* role : {kStartIdsRole, kEndIdsRole}) own.files.erase(role);
  }
  const TokenizerSpec replaced = own.kind == saved.kind ? TokenizerSpec{} : only_own_files(saved);
  for (const auto& [role, contents] : saved.files) {
    if (!replaced.files.contains(role) && (saved_wins || !own.files.contains(role))) own.files[role] = contents;
  }
}

// What cannot be said of the flags before the data is open.
void check_against_packing(const TrainOptions& options, bool packs) {
  const DataOptions& data = options.data;
  if (!packs && !options.translates() && data.batches.break_mode == BreakMode::none &&
      options.validation.disable_validation && data.skip_invalid_size_inputs_valid_test) {
    log::warn("--skip-invalid-size-inputs-valid-test has no effect with --disable-validation");
  }
}

}  // namespace

BatchOptions with_validation_sizes(BatchOptions batches, const DataOptions& data) {
  batches.batch_size = data.batch_size_valid.value_or(batches.batch_size);
  batches.max_tokens = data.max_tokens_valid.value_or(batches.max_tokens);
  return batches;
}

BatchLimits covering(const BatchLimits& a, const BatchLimits& b) {
  return {std::max(a.tokens, b.tokens), std::max(a.sequences, b.sequences), std::max(a.length, b.length),
          a.has_loss_weights || b.has_loss_weights};
}

TrainingData::TrainingData(const TrainOptions& options, const World& world) {
  const DataOptions& data = options.data;
  world.together([&] {
    std::optional<Languages> languages;
    const std::optional<ModelDescription>& start = options.start_model;
    if (options.translates()) languages = data.languages;
    std::vector<Languages> pairs;
    if (!data.language_tokens.lang_pairs.empty()) pairs = parse_pairs(data.language_tokens.lang_pairs);
    if (languages == Languages{} && options.adopts_model() && pairs.empty()) {
      const Languages own{start->source_lang, start->target_lang};
      if (has_split(data.data, data.train_subset, own)) languages = own;
    }
    const bool mixes_corpora = !data.data_weights.empty();
    if (mixes_corpora) {
      splits.push_back(open_corpus_mix(data));
    } else {
      splits.push_back(pairs.empty() ? Split(data.data, data.train_subset, languages)
                                     : open_mixed_split(data.data, data.train_subset, pairs));
    }
    language_tokens = language_tokens_for(options, train());
    if (language_tokens) mark_languages(splits.front(), *language_tokens);
    if (languages) languages = train().text.languages;
    if (start) train().check_ids(start->model, start->tokenizers, options.finetune_from_model);
    model = options.model_for(info().vocabulary, train().source_vocabulary());
    if (start) model.decoder.embedding.frozen_id = start->model.decoder.embedding.frozen_id;  // with --arch too
    tokenizers =
        attach_tokenizers(start ? train().complete(start->tokenizers) : train().tokenizers(), model, data.tokenizer);
    if (language_tokens) record_language_tokens(tokenizers, *language_tokens);
    for (const Corpus* corpus : train().targets()) {
      if (!model.encoder) add_end_token(tokenizers.target, model.decoder.vocabulary, *corpus);
      adopt_chat_format(tokenizers.target, model.decoder.vocabulary, *corpus->info().tokenizer);
    }
    check_trainable(model, tokenizers.target);
    check_new_tokens_can_be_learnt(options, model, train(), world);
    if (family_of(model).runs_in_fairseq && !same_frame(tokenizers.target, {})) {
      throw InputError(
          "{} has the start or language tokens of a pretrained model, and --arch {} has none. Use an arch of that "
          "model's family, or prepare the data without --model.",
          data.data.string(), model.arch);
    }
    if (model.shared_embeddings && !tokenizers.target.files.contains(kFrameRole) &&
        !same_ids(tokenizers.source, tokenizers.target)) {
      throw InputError(
          "--share-all-embeddings needs one dictionary for both languages, but {} has two. Prepare it with "
          "--joined-dictionary, or use --share-decoder-input-output-embed.",
          data.data.string());
    }

    // fairseq's language models give its numbers only if their training skips samples that are too long, as it does.
    // All else skips them only when told to.
    BatchOptions batches = data.batches;
    batches.seed = options.seed;
    batches.max_positions = model.decoder.max_positions;
    if (model.encoder) batches.max_source_positions = model.encoder->max_positions;
    const bool skips = data.skip_invalid_size_inputs_valid_test;
    const auto skips_in = [&](const CorpusInfo& corpus) {
      if (model.encoder || batches.packs(corpus)) return skips;
      return batches.break_mode != BreakMode::none && (skips || family_of(model).drops_long_samples);
    };
    batches.skip_invalid_size = skips_in(info());
    const auto is_packed = [&](const Corpus* corpus) { return batches.packs(corpus->info()); };
    check_against_packing(options, std::ranges::any_of(train().targets(), is_packed));
    if (mixes_corpora) {
      plan_corpus_mix(splits.front(), data, batches, skips_in);
    } else {
      pairs.empty() ? splits.front().make_plan(batches) : plan_mixed_split(splits.front(), batches, data.sampling);
    }

    batches.shuffle = false;
    batches.skip_invalid_size = skips;
    batches = with_validation_sizes(batches, data);
    int64_t longest = 0;
    for (const std::string& name : validation_names(options, languages, pairs)) {
      if (mixes_corpora) {
        std::ranges::move(open_split_of_each_corpus(data.data, name), std::back_inserter(splits));
      } else if (pairs.empty()) {
        splits.emplace_back(data.data, name, languages);
      } else {
        std::ranges::move(open_split_of_each(data.data, name, pairs), std::back_inserter(splits));
      }
    }
    for (Split& added : std::span(splits).subspan(1)) {
      if (language_tokens) mark_languages(added, *language_tokens);
      added.check_ids(model, tokenizers, info().path);
      added.make_plan(batches);
      if (options.bleu.eval_bleu)
        log::info("{}: {}", added.name,
                  ScoreBasis(added.text, tokenizers.target, options.bleu.tokenizer_name()).in_words());
      longest = std::max(longest, added.plan->limits().length);
    }
    if (options.bleu.eval_bleu && longest > 0) {
      const BeamOptions beam = search_for_model(options.bleu.beam, model, decoder_start(model), tokenizers.target,
                                                train().text.languages.target);
      search.emplace(beam, model, std::min(longest, batches.max_source_positions), 0, limits().tokens);
    }
    if (options.validation.disable_validation) return;
    choices = open_choice_sets(options.validation.valid_choices, model, tokenizers.target);
    choice_length = room_for(choices, model);
    if (!choices.empty()) choice_tokenizer_ = tokenizers.target;
  });
  const int64_t most_splits = world.all().reduced(int64_t{std::ssize(splits)}, Communicator::Op::max);
  world.together([&] {
    if (std::ssize(splits) == most_splits) return;
    throw InputError("{} lacks the split valid, which other hosts have. Copy it there.", data.data.string());
  });
  for (const Split& split : splits) split.check_same_on_all_ranks(world);
}

void TrainingData::inherit(const Tokenizers& saved, const TokenizerOptions& flags) {
  inherit_files(tokenizers.source, saved.source, !flags.bpe.empty());
  inherit_files(tokenizers.target, saved.target, !flags.bpe.empty());
  for (const Corpus* corpus : train().targets())
    adopt_chat_format(tokenizers.target, model.decoder.vocabulary, *corpus->info().tokenizer);
  std::vector<int32_t> ids = end_ids(tokenizers.target, model.decoder.vocabulary);
  for (const int32_t id : end_ids(saved.target, model.decoder.vocabulary)) {
    if (std::ranges::count(ids, id) > 0) continue;
    ids.push_back(id);
    record_ids(tokenizers.target, kEndIdsRole, ids);
  }
}

void TrainingData::begin_documents_as_in(const CheckpointHeader& run) {
  if (model.encoder && family_of(model).hf) {
    for (Split& split : splits) split.plan->begin_documents_with(decoder_start(model));
    return;
  }
  TokenizerSpec& tokenizer = tokenizers.target;
  const std::string recorded = run.option(kStartTokenOption);
  if (recorded.empty()) {
    if (!is_pretrained(tokenizer)) tokenizer.files.erase(kStartIdsRole);
    if (start_ids(tokenizer, model.decoder.vocabulary).empty()) return;
    log::warn("this run began without the model's start token, and goes on so. To train with it, begin a new run.");
    return;
  }
  tokenizer.files[kStartIdsRole] = recorded;
  const std::optional<int32_t> token = document_start(tokenizer, model.decoder.vocabulary);
  for (Split& split : splits) split.plan->begin_documents_with(token);
  if (std::ranges::any_of(train().targets(), [](const Corpus* corpus) { return !corpus->info().has_scored; }))
    log::info("each document begins with the start token, id {}", recorded);
}

void TrainingData::pack_choices(const World& world) {
  const BatchLimits room = with_room_for_choices(limits(), choice_length);
  for (ChoiceSet& set : choices) {
    world.together([&] {
      if (tokenizers.target != choice_tokenizer_) set.encode(model, tokenizers.target, model.decoder.max_positions);
      if (set.limits().length <= room.length) return;
      throw InputError("{} needs the tokenizer that this run began with. Give its --bpe again.", set.path().string());
    });
    set.check_same_on_all_ranks(world);
    set.pack(room);
  }
}

std::span<const Split> TrainingData::scored() const {
  const std::string& whole = splits.at(1).whole;
  return valid().first(whole.empty() ? 1 : std::ranges::count(valid(), whole, &Split::whole));
}

BatchLimits TrainingData::limits() const {
  BatchLimits most;
  for (const Split& split : splits) most = covering(most, split.plan->limits());
  return most;
}

}  // namespace weft
