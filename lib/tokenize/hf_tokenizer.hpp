#pragma once

#include <memory>
#include <string>

#include "core/file.hpp"
#include "tokenize/hf_description.hpp"

// The tokenizers of Hugging Face's tokenizer.json files.
namespace weft {

// The kind is "hf", and the roles are "tokenizer.json" and "eos_token", the text of the end-of-text token. Unless that
// is given, it comes from the files beside the tokenizer's. Throws InputError with the key that cannot be honoured.
TokenizerSpec read_hf_tokenizer(const Path& tokenizer_json, const std::string& eos_token = "");

// The same checks, of files that have been read: the tokenizer's and its settings. Returns the end-of-text token.
std::string checked_hf_eos_token(const HfDescription& description, const HfSettings& settings,
                                 const Path& tokenizer_json, const std::string& eos_token);

// Gives the ids of the tokenizers library with add_special_tokens=False. Errors call the file by `name`.
std::unique_ptr<Tokenizer> make_hf_tokenizer(std::string_view tokenizer_json, const std::string& eos_token,
                                             const std::string& name);
std::unique_ptr<Tokenizer> make_hf_tokenizer(HfDescription description, int32_t eos_id);

// Whether GPT-2's and Llama 3's patterns let text be cut between these two characters. Most other tokenizers do too,
// but that must be tried on the text around them.
bool can_cut_for_hf(char32_t before, char32_t after);

}  // namespace weft
