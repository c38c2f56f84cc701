#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "core/file.hpp"
#include "tokenize/token_finder.hpp"
#include "tokenize/tokenizer.hpp"

// What the files beside a Hugging Face tokenizer say about its ids, read as transformers reads them.
namespace weft {

inline constexpr const char* kTokenizerConfigRole = "tokenizer_config.json";
inline constexpr const char* kSpecialTokensRole = "special_tokens_map.json";
inline constexpr const char* kAddedTokensRole = "added_tokens.json";
inline constexpr std::array kHfSettingsRoles{kTokenizerConfigRole, kSpecialTokensRole, kAddedTokensRole};

struct HfSettings {
  // One that transformers finds in the text before it encodes the rest.
  struct Token {
    std::string text;
    std::optional<int64_t> id;
    std::string origin;  // the file and the key
    bool special = true;
    std::optional<TokenFlags> flags{};  // if they replace those of a tokenizer.json
    bool normalized = false;
  };

  std::string file;       // tokenizer_config.json, as messages call it
  std::string bos_token;  // empty if none is named
  std::string eos_token;
  std::optional<bool> add_bos_token;
  std::optional<bool> add_prefix_space;
  bool legacy = false;        // SentencePiece puts a space after each special token
  std::vector<Token> tokens;  // those with an id first, in its order
  std::string refusal;        // a message, if a key asks for what Weft lacks

  // Throws InputError unless a tokenizer that does, or does not, put a space before a text can honour these settings.
  void check(bool adds_prefix_space) const;
};

// Adds those of the three files that the folder has.
void read_hf_settings_files(const Path& folder, TokenizerSpec& spec);

// Messages put the files in `folder`. Throws InputError if one is no JSON object.
HfSettings hf_settings_of(const TokenizerSpec& spec, const Path& folder = {});

}  // namespace weft
