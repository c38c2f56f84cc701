#pragma once

#include "checkpoint/header.hpp"
#include "core/hash.hpp"
#include "optim/optimizer.hpp"

// The names inside a checkpoint, which docs/formats.md describes.
namespace weft::checkpoint_format {

inline constexpr const char* kFormat = "weft checkpoint";
inline constexpr const char* kHeader = "/header";
inline constexpr const char* kSourceTokenizer = "/source_tokenizer";
inline constexpr const char* kJsonChecksum = "json_checksum";  // of the header without the tokenizers
inline constexpr const char* kChecksums = "/checksums";        // one for each array

// The groups that hold an array of each parameter: the weights, and then the optimizer's state.
inline constexpr size_t weights = 0;
inline const std::vector<std::string>& array_names() {
  static const std::vector<std::string> names = [] {
    std::vector<std::string> all{"/weights"};
    for (const char* state : kOptimizerStateNames) all.push_back(fmt::format("/adam/{}", state));
    return all;
  }();
  return names;
}

inline std::string dataset_name(size_t array, const std::string& parameter) {
  return array_names().at(array) + "/" + parameter;
}

inline uint64_t tokenizer_digest(const TokenizerSpec& tokenizer) {
  if (tokenizer.kind.empty()) return 0;
  uint64_t hash = hash_bytes(tokenizer.kind);
  for (const auto& [role, bytes] : tokenizer.files) hash = hash_bytes(bytes, hash_bytes(role, hash));
  return hash;
}

inline uint64_t header_checksum(const std::string& json, const Tokenizers& tokenizers) {
  return hash_bytes(json, tokenizer_digest(tokenizers.target) + 3 * tokenizer_digest(tokenizers.source));
}

}  // namespace weft::checkpoint_format
