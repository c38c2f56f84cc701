#pragma once

#include <array>

#include "tokenize/hf_settings.hpp"
#include "tokenize/special_tokens.hpp"

// The tokenizer of a model's Hugging Face folder. Each function throws InputError, which names the file and the key.
namespace weft {

// Files that travel with the tokenizer, and that an export has as they came.
inline constexpr std::array kHfCompanions{kHfGenerationConfig, kTokenizerConfigRole, kSpecialTokensRole,
                                          kAddedTokensRole, "chat_template.jinja"};

// With vocab.json, it travels under its own name only if Weft can make no tokenizer.json of the two.
inline constexpr const char* kHfMergesFile = "merges.txt";

// A tokenizer with its own vocabulary, which checking it has shown. Building it again for that can take seconds.
struct CheckedTokenizer {
  TokenizerSpec spec;
  Vocabulary vocabulary;
};

// The folder's configs, its tokenizer's files and its start token, with no kind.
TokenizerSpec read_model_files(const Path& folder);

// Those files as a tokenizer that Weft can run: tokenizer.json, or a SentencePiece model. Without either they get no
// kind. `eos_token` may name another end-of-text token than the folder's.
CheckedTokenizer runnable_tokenizer(TokenizerSpec files, const Path& folder, const std::string& eos_token = "");

// The tokenizer for one side of an encoder-decoder, with no kind if the folder has none. Its post-processor is not
// checked, since the caller frames the sentences.
CheckedTokenizer side_tokenizer(const Path& folder, bool is_target);

// The id of a token of such a tokenizer, as "<s>" or "fin_Latn", whether or not it is recognised in text.
std::optional<int32_t> find_token(const TokenizerSpec& spec, const std::string& token);

// What `weft prep --model` stores in a token file: the tokenizer, its companions, and its start and end tokens.
TokenizerSpec tokenizer_for_data(const Path& folder, const std::string& eos_token);

}  // namespace weft
