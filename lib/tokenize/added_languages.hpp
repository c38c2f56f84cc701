#pragma once

#include "tokenize/tokenizer.hpp"

// New languages for a pretrained model that has language tokens of its own: M2M100, NLLB or mBART.
namespace weft {

// The languages that `weft prep --add-langs` gave a tokenizer, between commas.
inline constexpr const char* kAddedLanguagesRole = "added_languages";

// Whether this text is spelt as such a model's language tokens are: __fi__, fin_Latn or fi_FI.
bool looks_like_language_token(std::string_view text);

// Gives a token to each of these languages that has none, in the files that Weft and transformers read. Their ids
// follow the model's. Returns the model's new number of ids. Throws InputError if the model has no language tokens.
int64_t add_languages(TokenizerSpec& spec, const std::string& languages);

}  // namespace weft
