#pragma once

#include <optional>

#include "tokenize/sentence_frame.hpp"

// The language tokens of fairseq's translation_multi_simple_epoch, which follow a dictionary's own symbols.
namespace weft {

// A model's LanguageTokens as JSON, with the side that this tokenizer serves.
inline constexpr const char* kLanguagesRole = "languages.json";

// fairseq's flags. Empty means not given.
struct LanguageTokens {
  std::string lang_pairs;          // "en-de,en-fi"
  std::vector<std::string> langs;  // in the order of their ids. A model that adds none to its dictionary has none.
  std::string style;               // multilingual or mbart
  std::string encoder_langtok;     // src or tgt
  bool decoder_langtok = false;

  std::string symbol(const std::string& language) const;

  // The flags with these values, each as a name and a value.
  std::vector<std::pair<std::string, std::string>> flags() const;
};

// Nothing unless the model was trained with --lang-pairs. Throws InputError if the record is damaged.
std::optional<LanguageTokens> language_tokens_of(const TokenizerSpec& spec);
void record_language_tokens(TokenizerSpec& spec, const LanguageTokens& tokens, PairSide side);

// Whether such tokens begin the model's sentences, of which a reader of an earlier format would know nothing.
bool has_opening_tokens(const TokenizerSpec& spec);

// Adds to the dictionary those that it lacks, and returns its vocabulary.
Vocabulary append_languages(TokenizerSpec& spec, const LanguageTokens& tokens);

// The id that begins the sentences of this tokenizer's side, if any does. Throws InputError, which names `flag`, if
// the model lacks the language.
std::optional<int32_t> opening_token(const TokenizerSpec& spec, const std::string& language, const char* flag);

// Whether the token that begins a source names the target language.
bool source_names_target(const TokenizerSpec& source);

// The ids of all of them.
std::vector<int32_t> appended_language_ids(const TokenizerSpec& spec);

}  // namespace weft
