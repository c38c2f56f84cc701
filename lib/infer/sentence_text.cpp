#include "infer/sentence_text.hpp"

#include <algorithm>

#include "core/text.hpp"
#include "core/unicode.hpp"
#include "infer/bleu_tokenizers.hpp"
#include "tokenize/added_languages.hpp"
#include "tokenize/dictionary.hpp"
#include "tokenize/language_tokens.hpp"

namespace weft {
namespace {

// Pieces either mark where a word goes on, or where one begins or ends.
struct BpeRemoval {
  const char* name;
  const char* mark;
  bool marks_continuation;
};
constexpr BpeRemoval kRemovals[] = {{"subword_nmt", "@@ ", true},  {"@@ ", "@@ ", true},      {"@@", "@@", true},
                                    {"sentencepiece", "▁", false}, {"wordpiece", "_", false}, {"letter", "|", false},
                                    {"_EOW", "_EOW", false},       {"none", "", false}};

std::string remove_bpe(const std::string& line, const std::string& kind) {
  const auto* removal = std::ranges::find(kRemovals, kind, &BpeRemoval::name);
  if (removal == std::end(kRemovals) || kind == "none") return line;
  return std::string(trim(removal->marks_continuation ? replaced(line + " ", removal->mark, "")
                                                      : replaced(replaced(line, " ", ""), removal->mark, " ")));
}

}  // namespace

std::string replaced(std::string text, std::string_view from, std::string_view to) {
  for (size_t at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size())) {
    text.replace(at, from.size(), to);
  }
  return text;
}

std::u32string without_spaces(std::string_view text) {
  std::u32string characters;
  for (size_t at = 0; at < text.size();) {
    const auto [code, bytes] = unicode::decode(text, at);
    if (!unicode::is_space(code)) characters += code;
    at += bytes;
  }
  return characters;
}

void check_bpe_removal(const TextOptions& options, const std::string& flag) {
  if (!options.remove_bpe || std::ranges::count(kRemovals, *options.remove_bpe, &BpeRemoval::name) > 0) return;
  throw InputError("{} {} is not supported. Choose subword_nmt or sentencepiece.", flag, *options.remove_bpe);
}

// Words hardly ever have these marks, while a good part of any vocabulary of pieces does.
TextOptions with_pieces_joined(TextOptions options, const TokenizerSpec& spec) {
  if (options.remove_bpe || spec.kind != "none" || !spec.files.contains(kDictionaryRole)) return options;
  const Dictionary dictionary = Dictionary::parse(spec.files.at(kDictionaryRole), "the stored dictionary");
  const int64_t size = dictionary.vocabulary().size;
  int64_t continuing = 0;
  int64_t beginning = 0;
  for (int32_t id = 0; id < size; ++id) {
    continuing += dictionary.symbol_of(id).ends_with("@@") ? 1 : 0;
    beginning += dictionary.symbol_of(id).starts_with("▁") ? 1 : 0;
  }
  if (20 * std::max(continuing, beginning) > size)
    options.remove_bpe = continuing > beginning ? "subword_nmt" : "sentencepiece";
  return options;
}

SentenceText::SentenceText(const TokenizerSpec& spec, TextOptions options, const std::string& language,
                           const char* flag)
    : tokenizer_(make_tokenizer(spec)),
      frame_(spec, *tokenizer_, language, flag),
      language_ids_(appended_language_ids(spec)),
      has_pieces_(spec.kind != "none"),
      options_(std::move(options)) {
  if (const std::optional<int32_t> opening = opening_token(spec, language, flag)) frame_.before = {*opening};
}

std::vector<int32_t> SentenceText::text_of(std::span<const int32_t> ids) const {
  std::vector<int32_t> text = frame_.text_of(ids);
  std::erase_if(text, [&](int32_t id) {
    if (frame_.language_id) return looks_like_language_token(trim(tokenizer_->decode({&id, 1})));
    return std::ranges::count(language_ids_, id) > 0;
  });
  return text;
}

std::vector<int32_t> SentenceText::read(std::string_view line) const {
  std::vector<int32_t> ids;
  tokenizer_->encode(line, ids);
  if (ids.empty()) return ids;
  frame_.check_ids(ids, *tokenizer_);
  ids.insert(ids.begin(), frame_.before.begin(), frame_.before.end());
  ids.insert(ids.end(), frame_.after.begin(), frame_.after.end());
  return ids;
}

std::string SentenceText::symbols(std::span<const int32_t> ids, std::string_view unknown) const {
  return remove_bpe(replaced(tokenizer_->symbols(text_of(ids)), "<unk>", unknown),
                    options_.remove_bpe.value_or("none"));
}

std::string SentenceText::words(std::span<const int32_t> ids, std::string_view unknown) const {
  if (!has_pieces_) return symbols(ids, unknown);
  std::string line = replaced(tokenizer_->decode(text_of(ids)), "<unk>", unknown);
  std::ranges::replace_if(line, [](char c) { return c == '\n' || c == '\r'; }, ' ');
  return std::string(trim(line));
}

std::string SentenceText::text(std::span<const int32_t> ids, std::string_view unknown) const {
  return options_.moses ? moses_detokenize(words(ids, unknown)) : words(ids, unknown);
}

std::string SentenceText::text_of_raw(std::string line) const {
  if (!has_pieces_ && options_.remove_bpe) line = remove_bpe(join(plain_words(line), " "), *options_.remove_bpe);
  return options_.moses ? moses_detokenize(line) : line;
}

}  // namespace weft
