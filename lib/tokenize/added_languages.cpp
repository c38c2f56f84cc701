#include "tokenize/added_languages.hpp"

#include <algorithm>

#include "core/text.hpp"
#include "tokenize/json_files.hpp"
#include "tokenize/model_tokenizer.hpp"
#include "tokenize/piece_table.hpp"
#include "tokenize/sentence_frame.hpp"

namespace weft {
namespace {

using Json = nlohmann::json;

struct NewToken {
  std::string text;
  int64_t id;

  Json as_json() const {
    return {{"content", text}, {"single_word", false}, {"lstrip", false},
            {"rstrip", false}, {"special", true},      {"normalized", false}};
  }
};

template <class Edit>
void edit_file(TokenizerSpec& spec, const char* role, const Edit& edit) {
  Json json = spec.files.contains(role) ? parse_object(spec.files.at(role), role) : Json::object();
  try {
    edit(json);
  } catch (const Json::exception& error) {
    throw InputError("the model's {} cannot take a new token: {}. Copy the file again.", role, error.what());
  }
  spec.files[role] = json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

void write_tokens(TokenizerSpec& spec, const std::vector<NewToken>& tokens) {
  const bool has_table = spec.files.contains(kIdTableRole);
  edit_file(spec, has_table ? kIdTableRole : kTokenizerJsonRole, [&](Json& json) {
    for (const NewToken& token : tokens) {
      Json entry = token.as_json();
      (has_table ? json["ids"][token.text] : entry["id"]) = token.id;
      json[has_table ? "added" : "added_tokens"].push_back(entry);
    }
  });
  bool is_numbered = false;
  edit_file(spec, kTokenizerConfigRole, [&](Json& json) {
    is_numbered = json.contains("added_tokens_decoder");
    for (const NewToken& token : tokens) {
      if (is_numbered) json["added_tokens_decoder"][std::to_string(token.id)] = token.as_json();
      for (const char* key : {"additional_special_tokens", "extra_special_tokens"}) {
        if (json.contains(key) && json[key].is_array()) json[key].push_back(token.text);
      }
    }
  });
  if (is_numbered || (!has_table && !spec.files.contains(kAddedTokensRole))) return;
  edit_file(spec, kAddedTokensRole, [&](Json& json) {
    for (const NewToken& token : tokens) json[token.text] = token.id;
  });
}

}  // namespace

bool looks_like_language_token(std::string_view text) {
  constexpr std::string_view kSmall = "abcdefghijklmnopqrstuvwxyz";
  const auto is_word = [](std::string_view word) {
    return word.size() >= 2 &&
           std::ranges::all_of(word, [](unsigned char c) { return c == '_' || (c < 128 && std::isalnum(c) != 0); });
  };
  if (!is_word(text)) return false;
  if (text.starts_with("__")) return text.size() >= 6 && text.ends_with("__") && kSmall.find(text[2]) < kSmall.size();
  const size_t mark = text.find_first_not_of(kSmall);
  return mark >= 2 && mark < text.size() && text[mark] == '_' && text.size() >= mark + 3 && text[mark + 1] >= 'A' &&
         text[mark + 1] <= 'Z';
}

int64_t add_languages(TokenizerSpec& spec, const std::string& languages) {
  if (!has_language_token(spec))
    throw InputError("--add-langs needs a model with language tokens: M2M100, NLLB or mBART. Leave it out.");
  const bool has_underscores = spec.files.at(kFrameRole).starts_with("__$L__");
  const Vocabulary own = make_tokenizer(spec)->vocabulary();
  const Vocabulary model = model_vocabulary(spec, own);

  // transformers numbers added tokens without gaps, and most of these models have a few rows that no token uses.
  constexpr int64_t kMostSpareRows = 1 << 16;
  if (model.size - own.size > kMostSpareRows) {
    throw InputError("--add-langs: the model's vocab_size is {}, but its tokenizer has only {} ids. Mend config.json.",
                     model.size, own.size);
  }
  std::vector<NewToken> tokens;
  for (int64_t id = own.size; id < model.size; ++id) tokens.push_back({fmt::format("<unused_{}>", id), id});
  const size_t fillers = tokens.size();
  for (const std::string& language : split(languages, ',')) {
    const std::string text = has_underscores ? fmt::format("__{}__", language) : language;
    if (!looks_like_language_token(text)) {
      throw InputError("--add-langs: '{}' is not spelt like the model's languages. Write it like {}.", language,
                       has_underscores ? "se" : "sme_Latn or se_NO");
    }
    if (std::ranges::count(tokens, text, &NewToken::text) == 0 && !find_token(spec, text))
      tokens.push_back({text, own.size + std::ssize(tokens)});
  }
  if (tokens.size() == fillers) return model.size;
  write_tokens(spec, tokens);
  const int64_t size = tokens.back().id + 1;
  spec.files[kModelIdsRole] = fmt::format("{} {}", size, model.pad_id);
  spec.files[kAddedLanguagesRole] = languages;
  return size;
}

}  // namespace weft
