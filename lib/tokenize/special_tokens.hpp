#pragma once

#include <optional>
#include <vector>

#include "core/file.hpp"
#include "tokenize/tokenizer.hpp"

// The tokens that begin and end a model's texts, as they travel with its tokenizer.
namespace weft {

inline constexpr const char* kHfConfig = "config.json";
inline constexpr const char* kHfGenerationConfig = "generation_config.json";

// Both hold decimal ids between spaces.
inline constexpr const char* kStartIdsRole = "start_ids";
inline constexpr const char* kEndIdsRole = "end_ids";

inline bool is_pretrained(const TokenizerSpec& spec) {
  return spec.files.contains(kHfConfig);
}

// What transformers puts before a text, given these files. Messages put them in `folder`.
std::vector<int32_t> hf_start_ids(const TokenizerSpec& spec, const Path& folder = {});

// The ids that come before each text: those recorded, or else those that a pretrained model's files ask for. Throws
// InputError if one is outside the vocabulary.
std::vector<int32_t> start_ids(const TokenizerSpec& spec, const Vocabulary& vocabulary);

// The same for training and scoring, which have room for one. Throws InputError if there are more.
std::optional<int32_t> document_start(const TokenizerSpec& spec, const Vocabulary& vocabulary);

// Every id of the vocabulary at which a text ends, once each: its end-of-text token, those of a pretrained model's
// configs, and those recorded.
std::vector<int32_t> end_ids(const TokenizerSpec& spec, const Vocabulary& vocabulary);

void record_ids(TokenizerSpec& spec, const char* role, const std::vector<int32_t>& ids);

// A word that is not a number becomes -1.
std::vector<int32_t> recorded_ids(const TokenizerSpec& spec, const char* role);

}  // namespace weft
