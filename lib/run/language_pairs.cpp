#include "run/language_pairs.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>
#include <utility>

#include "core/folder.hpp"
#include "core/log.hpp"
#include "core/text.hpp"
#include "tokenize/added_languages.hpp"
#include "tokenize/dictionary.hpp"
#include "tokenize/special_tokens.hpp"

namespace weft {
namespace {

// The same ids, with a dictionary that has the language tokens at its end.
class WithLanguages final : public Corpus {
 public:
  WithLanguages(std::unique_ptr<Corpus> text, const LanguageTokens& tokens, PairSide side)
      : text_(std::move(text)), info_(text_->info()) {
    if (!info_.tokenizer->files.contains(kDictionaryRole)) {
      throw InputError("{} has no dictionary for the language tokens. Prepare it with the model's --bpe and --srcdict.",
                       info_.path.string());
    }
    TokenizerSpec extended = *info_.tokenizer;
    info_.vocabulary = append_languages(extended, tokens);
    record_language_tokens(extended, tokens, side);
    info_.tokenizer = std::move(extended);
  }

  const CorpusInfo& info() const override { return info_; }
  void read_tokens(int64_t first, std::span<int32_t> ids) const override { text_->read_tokens(first, ids); }
  void read_offsets(int64_t first, std::span<int64_t> offsets) const override { text_->read_offsets(first, offsets); }

 private:
  std::unique_ptr<Corpus> text_;
  CorpusInfo info_;
};

void mark_languages(ParallelCorpus& text, const LanguageTokens& tokens) {
  const auto& [source, target] = text.languages;
  text.source = std::make_unique<WithLanguages>(std::move(text.source), tokens, PairSide::source);
  const bool names_target = tokens.encoder_langtok == "tgt";
  text.source_opening = opening_token(*text.source->info().tokenizer, names_target ? target : source, "the language");
  if (!text.target) return;
  text.target = std::make_unique<WithLanguages>(std::move(text.target), tokens, PairSide::target);
  text.target_opening = opening_token(*text.target->info().tokenizer, target, "the language");
}

void check_same_vocabulary(const Corpus* first, const Corpus* other) {
  if (first == nullptr || other == nullptr) return;
  const CorpusInfo& a = first->info();
  const CorpusInfo& b = other->info();
  if (a.vocabulary == b.vocabulary && same_ids(*a.tokenizer, *b.tokenizer) && same_frame(*a.tokenizer, *b.tokenizer))
    return;
  throw InputError(
      "{} and {} were made with different vocabularies, but a model has one for all its pairs. Prepare them together "
      "with weft prep --lang-pairs, or with one --srcdict.",
      a.path.string(), b.path.string());
}

bool has_pair(const Path& data, const std::string& subset, const Languages& pair) {
  return folders_with_pair(data, subset, pair).has_value();
}

Split open_pair(const Path& data, const std::string& subset, const Languages& pair) {
  return {folders_with_pair(data, subset, pair).value_or(data), subset, pair};
}

// Tokens that are already there can only be confirmed.
void check_agrees(const LanguageTokens& flags, const LanguageTokens& own) {
  const auto owns = own.flags();
  const auto given = flags.flags();
  const auto unset = LanguageTokens().flags();
  for (size_t i = 0; i < given.size(); ++i) {
    const auto& [flag, value] = given[i];
    if (flag == "lang-pairs" || value == unset[i].second || value == owns[i].second) continue;
    throw InputError("--{} is {}, but the model has {}. Leave the flag out.", flag, value,
                     owns[i].second == unset[i].second ? "none" : owns[i].second);
  }
}

// fairseq's defaults.
LanguageTokens for_dictionary(LanguageTokens tokens, const std::vector<Languages>& pairs) {
  if (tokens.style.empty()) tokens.style = "multilingual";
  if (!tokens.langs.empty()) return tokens;
  std::set<std::string> sorted;
  for (const Languages& pair : pairs) sorted.insert({pair.source, pair.target});
  tokens.langs.assign(sorted.begin(), sorted.end());
  return tokens;
}

bool has_room_for(const TokenizerSpec& model, const LanguageTokens& tokens) {
  if (!model.files.contains(kDictionaryRole)) return model.kind.empty();
  const Dictionary dictionary = Dictionary::parse(model.files.at(kDictionaryRole), "the model's dictionary");
  return dictionary.id_of(tokens.symbol(tokens.langs.front())) != Dictionary::kUnknown;
}

void check_languages(const LanguageTokens& tokens, const std::vector<Languages>& pairs, bool is_fixed) {
  for (const Languages& pair : pairs) {
    for (const std::string& language : {pair.source, pair.target}) {
      if (tokens.langs.empty() || std::ranges::count(tokens.langs, language) > 0) continue;
      throw InputError(
          "the pair {} has {}, but the languages are {}. {}", name_of(pair), language, join(tokens.langs, ", "),
          is_fixed ? "A model keeps those that --langs gave it at its start." : "Add it to --langs or --lang-dict.");
    }
    if (pair.target == pairs.front().target || tokens.decoder_langtok || tokens.encoder_langtok == "tgt") continue;
    throw InputError("--lang-pairs has the targets {} and {}, and no token would tell the model which to write. {}",
                     pairs.front().target, pair.target,
                     is_fixed || tokens.langs.empty()
                         ? "This model or tokenizer has no such token, so keep to one target language."
                         : "Add --decoder-langtok or --encoder-langtok tgt.");
  }
}

void add_to(Totals& whole, const Totals& pair, double share) {
  whole.loss += pair.loss;
  whole.nll_loss += pair.nll_loss;
  whole.tokens += pair.tokens;
  whole.inputs += pair.inputs;
  whole.sequences += pair.sequences;
  whole.batches += pair.batches;
  whole.by_sentence = pair.by_sentence;
  if (!pair.bleu || !pair.chrf) return;
  const bool is_same = !whole.bleu || std::string_view(whole.bleu_tokenizer) == pair.bleu_tokenizer;
  whole.bleu_tokenizer = is_same ? pair.bleu_tokenizer : "mixed";
  whole.bleu = whole.bleu.value_or(0) + share * *pair.bleu;
  whole.chrf = whole.chrf.value_or(0) + share * *pair.chrf;
}

}  // namespace

Split open_mixed_split(const Path& data, const std::string& subset, const std::vector<Languages>& pairs) {
  Split split = open_pair(data, subset, pairs.front());
  for (const Languages& pair : std::span(pairs).subspan(1)) {
    const ParallelCorpus& added = split.further_pairs.emplace_back(open_pair(data, subset, pair).text);
    check_same_vocabulary(split.text.source.get(), added.source.get());
    check_same_vocabulary(split.text.target.get(), added.target.get());
  }
  return split;
}

std::vector<Split> open_split_of_each(const Path& data, const std::string& subset,
                                      const std::vector<Languages>& pairs) {
  const bool any_has = any_has_split(data, subset, pairs);
  std::vector<Split> splits;
  for (const Languages& pair : pairs) {
    if (any_has && !has_pair(data, subset, pair)) {
      log::warn("{} has no split named {} for {}, so that pair is not scored", data.string(), subset, name_of(pair));
      continue;
    }
    Split& added = splits.emplace_back(open_pair(data, subset, pair));
    if (pairs.size() > 1) added.whole = std::exchange(added.name, fmt::format("{}.{}", subset, name_of(pair)));
  }
  return splits;
}

bool any_has_split(const Path& data, const std::string& subset, const std::vector<Languages>& pairs) {
  return std::ranges::any_of(pairs, [&](const Languages& pair) { return has_pair(data, subset, pair); });
}

LanguageTokens settle_language_tokens(const LanguageTokens& flags, const TokenizerSpec& data, const Tokenizers* model) {
  const std::vector<Languages> pairs = parse_pairs(flags.lang_pairs);
  const std::optional<LanguageTokens> stored = model != nullptr ? language_tokens_of(model->target) : std::nullopt;
  LanguageTokens tokens = for_dictionary(flags, pairs);
  bool is_fixed = true;
  if (has_language_token(data)) {
    tokens = {.encoder_langtok = "src", .decoder_langtok = true};
    if (!flags.langs.empty() || !flags.style.empty())
      log::warn("--langs, --lang-dict and --lang-tok-style have no effect on a model that has its own language tokens");
    check_agrees({.encoder_langtok = flags.encoder_langtok}, tokens);
  } else if (stored || !data.files.contains(kDictionaryRole) ||
             (model != nullptr && !has_room_for(model->target, tokens))) {
    tokens = stored.value_or(LanguageTokens{});
    check_agrees(flags, tokens);
  } else {
    is_fixed = false;
  }
  tokens.lang_pairs = flags.lang_pairs;
  check_languages(tokens, pairs, is_fixed);
  return tokens;
}

void mark_languages(Split& split, const LanguageTokens& tokens) {
  if (tokens.langs.empty()) return;
  mark_languages(split.text, tokens);
  for (ParallelCorpus& pair : split.further_pairs) mark_languages(pair, tokens);
}

void record_language_tokens(Tokenizers& tokenizers, const LanguageTokens& tokens) {
  record_language_tokens(tokenizers.source, tokens, PairSide::source);
  record_language_tokens(tokenizers.target, tokens, PairSide::target);
}

void plan_mixed_split(Split& split, const BatchOptions& batches, const PairSampling& sampling) {
  std::vector<const ParallelCorpus*> pairs{&split.text};
  for (const ParallelCorpus& pair : split.further_pairs) pairs.push_back(&pair);
  MixedPlan mixed = plan_mixed_translation(pairs, batches, sampling);
  const auto all = static_cast<double>(std::reduce(mixed.samples.begin(), mixed.samples.end()));
  double tokens = 0;
  for (size_t i = 0; i < pairs.size(); ++i) {
    const auto samples = static_cast<double>(mixed.samples[i]);
    const CorpusInfo& target = pairs[i]->target->info();
    const double length = static_cast<double>(target.tokens) / static_cast<double>(target.documents);
    tokens += samples * (length + (pairs[i]->target_opening ? 1 : 0));
    log::info("{}: {} of an epoch's samples, or {:.2f}%, from {}: each is seen {:.2f} times",
              name_of(pairs[i]->languages), format_count(mixed.samples[i]), 100 * samples / all,
              count_of(mixed.sentences[i], "sentence"), samples / static_cast<double>(mixed.sentences[i]));
  }
  split.mixed_tokens = std::llround(tokens);
  split.plan = std::move(mixed.plan);
  split.warn_of_skipped(batches);
}

void add_languages_of_data(TrainOptions& options) {
  std::optional<ModelDescription>& start = options.start_model;
  const DataOptions& data = options.data;
  if (!start || !start->model.encoder || !has_language_token(start->tokenizers.target) || data.data.empty() ||
      !is_present(options.finetune_from_model / kHfConfig))
    return;
  const std::string& pairs = data.language_tokens.lang_pairs;
  const TokenizerSpec own = (pairs.empty() ? Split(data.data, data.train_subset, data.languages)
                                           : open_pair(data.data, data.train_subset, parse_pairs(pairs).front()))
                                .tokenizers()
                                .source;
  if (!own.files.contains(kAddedLanguagesRole)) return;
  const std::string& languages = own.files.at(kAddedLanguagesRole);
  add_languages(start->tokenizers.source, languages);
  const int64_t size = add_languages(start->tokenizers.target, languages);
  if (size == start->model.decoder.vocabulary.size) return;
  start->model.encoder->vocabulary.size = start->model.decoder.vocabulary.size = size;
  log::info("the data adds {} to the model's languages. New rows start from the mean of the others.", languages);
}

std::vector<SplitScore> with_whole_subsets(const std::vector<SplitScore>& scores) {
  std::vector<SplitScore> all;
  for (auto first = scores.begin(); first != scores.end();) {
    const auto end = std::find_if(first, scores.end(), [&](const auto& score) { return score.whole != first->whole; });
    if (!first->whole.empty()) {
      SplitScore& whole = all.emplace_back(SplitScore{.name = first->whole});
      for (const SplitScore& pair : std::span(first, end)) {
        add_to(whole.totals, pair.totals, 1 / static_cast<double>(end - first));
        whole.seconds += pair.seconds;
      }
    }
    all.insert(all.end(), first, end);
    first = end;
  }
  return all;
}

}  // namespace weft
