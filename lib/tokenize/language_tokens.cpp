#include "tokenize/language_tokens.hpp"

#include <algorithm>

#include "core/limits.hpp"
#include "core/text.hpp"
#include "tokenize/dictionary.hpp"
#include "tokenize/json_files.hpp"

namespace weft {
namespace {

using Json = nlohmann::json;

Json record_in(const TokenizerSpec& spec) {
  return parse_object(spec.files.at(kLanguagesRole), "the stored tokenizer's languages.json");
}

[[noreturn]] void refuse_damaged() {
  throw InputError("the model's list of languages is damaged. Copy the model again.");
}

Dictionary required_dictionary(const TokenizerSpec& spec) {
  if (!spec.files.contains(kDictionaryRole)) refuse_damaged();
  return dictionary_in(spec);
}

}  // namespace

std::string LanguageTokens::symbol(const std::string& language) const {
  return style == "mbart" ? fmt::format("[{}]", language) : fmt::format("__{}__", language);
}

std::vector<std::pair<std::string, std::string>> LanguageTokens::flags() const {
  return {{"lang-pairs", lang_pairs},
          {"langs", join(langs, ",")},
          {"lang-tok-style", style},
          {"encoder-langtok", encoder_langtok},
          {"decoder-langtok", decoder_langtok ? "true" : "false"}};
}

std::optional<LanguageTokens> language_tokens_of(const TokenizerSpec& spec) {
  if (!spec.files.contains(kLanguagesRole)) return std::nullopt;
  const Json json = record_in(spec);
  LanguageTokens tokens;
  try {
    json.at("lang_pairs").get_to(tokens.lang_pairs);
    json.at("langs").get_to(tokens.langs);
    json.at("lang_tok_style").get_to(tokens.style);
    json.at("encoder_langtok").get_to(tokens.encoder_langtok);
    json.at("decoder_langtok").get_to(tokens.decoder_langtok);
  } catch (const Json::exception&) {
    refuse_damaged();
  }
  // An export writes them into the names of files, and into lines of flags.
  const auto is_plain = [](const std::string& word) { return word.empty() || limits::is_plain_name(word); };
  if (!std::ranges::all_of(tokens.langs, is_plain) || !is_plain(tokens.style) || !is_plain(tokens.encoder_langtok) ||
      !std::ranges::all_of(split(tokens.lang_pairs, ','), is_plain))
    refuse_damaged();
  return tokens;
}

void record_language_tokens(TokenizerSpec& spec, const LanguageTokens& tokens, PairSide side) {
  const Json json{{"lang_pairs", tokens.lang_pairs},
                  {"langs", tokens.langs},
                  {"lang_tok_style", tokens.style},
                  {"encoder_langtok", tokens.encoder_langtok},
                  {"decoder_langtok", tokens.decoder_langtok},
                  {"is_source", side == PairSide::source}};
  spec.files[kLanguagesRole] = json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

bool has_opening_tokens(const TokenizerSpec& spec) {
  const std::optional<LanguageTokens> tokens = language_tokens_of(spec);
  return tokens && !tokens->langs.empty() && (tokens->decoder_langtok || !tokens->encoder_langtok.empty());
}

Vocabulary append_languages(TokenizerSpec& spec, const LanguageTokens& tokens) {
  const Dictionary dictionary = required_dictionary(spec);
  std::string text = dictionary.text();
  const auto append = [&](const std::string& symbol) {
    if (dictionary.id_of(symbol) == Dictionary::kUnknown) text += symbol + " 1\n";
  };
  for (const std::string& language : tokens.langs) append(tokens.symbol(language));
  if (tokens.style == "mbart") append("<mask>");
  spec.files[kDictionaryRole] = std::move(text);
  return required_dictionary(spec).vocabulary();
}

std::optional<int32_t> opening_token(const TokenizerSpec& spec, const std::string& language, const char* flag) {
  const std::optional<LanguageTokens> tokens = language_tokens_of(spec);
  if (!tokens || tokens->langs.empty()) return std::nullopt;
  if (std::ranges::count(tokens->langs, language) == 0) {
    throw InputError("{} {}: the model's languages are {}. Choose among them.", flag, language,
                     join(tokens->langs, ", "));
  }
  const bool is_source = record_in(spec)["is_source"] == true;
  if (is_source ? tokens->encoder_langtok.empty() : !tokens->decoder_langtok) return std::nullopt;
  const int32_t id = required_dictionary(spec).id_of(tokens->symbol(language));
  if (id == Dictionary::kUnknown) refuse_damaged();
  return id;
}

bool source_names_target(const TokenizerSpec& source) {
  const std::optional<LanguageTokens> tokens = language_tokens_of(source);
  return tokens && tokens->encoder_langtok == "tgt";
}

std::vector<int32_t> appended_language_ids(const TokenizerSpec& spec) {
  const std::optional<LanguageTokens> tokens = language_tokens_of(spec);
  if (!tokens || tokens->langs.empty()) return {};
  const Dictionary dictionary = required_dictionary(spec);
  std::vector<int32_t> ids;
  ids.reserve(tokens->langs.size());
  for (const std::string& language : tokens->langs) ids.push_back(dictionary.id_of(tokens->symbol(language)));
  return ids;
}

}  // namespace weft
