#pragma once

#include <map>
#include <string>
#include <vector>

#include "tokenize/hf_settings.hpp"

namespace weft {

// The tokens that a tokenizer.json lists, whether or not Weft can run it.
struct HfListing {
  std::map<int64_t, std::string> symbols;  // by id, the added tokens too
  std::vector<HfSettings::Token> added;
  std::vector<int32_t> before;  // what its post-processor puts around a text
  std::vector<int32_t> after;
};

// Throws InputError, which calls the file by `name`.
HfListing list_hf_tokenizer(std::string_view tokenizer_json, const std::string& name);

// The same with only the added tokens among its symbols, in a small part of the time.
HfListing outline_hf_tokenizer(std::string_view tokenizer_json, const std::string& name);

// Adds the numbered tokens that only the settings list, as transformers does. One that would get another id than the
// settings give it is left out, for check_hf_settings() to refuse. Throws InputError.
void add_listed_tokens(std::string& tokenizer_json, const HfSettings& settings, const std::string& name);

// The tokenizer.json that transformers makes of GPT-2's two files and these settings. Throws InputError.
std::string gpt2_as_tokenizer_json(std::string_view encoder, std::string_view merges, const HfSettings& settings);

// The same for a folder's vocab.json and merges.txt, which this class of transformers reads. Throws InputError for a
// class that Weft does not know.
std::string folders_bpe_as_tokenizer_json(std::string_view vocab, std::string_view merges, HfSettings settings,
                                          const std::string& tokenizer_class);

}  // namespace weft
