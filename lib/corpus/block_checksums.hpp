#pragma once

#include <span>
#include <string>

#include "core/hash.hpp"
#include "tokenize/tokenizer.hpp"

// The checksums of a token file, which docs/formats.md defines.
namespace weft::token_file {

// One page, so that checking a short read fetches no more of an array from the disk than the read itself.
inline constexpr int64_t kBlockBytes = 4096;

// The attribute of an array's checksums that gives the width at which its elements were hashed.
inline constexpr const char* kElementBytes = "element_bytes";

// The attribute of a tokenizer's group.
inline constexpr const char* kTokenizerChecksum = "checksum";

// The dataset that holds the checksums of `array`, which is "/tokens", "/offsets" or "/scored".
inline std::string checksums_of(const std::string& group, const std::string& array) {
  return group + "/checksums" + array;
}

// The seed tells a block from one that belongs to another place or another corpus.
inline uint64_t block_checksum(std::span<const std::byte> bytes, uint64_t digest, int64_t block) {
  return hash_bytes({reinterpret_cast<const char*>(bytes.data()), bytes.size()}, digest + block);
}

inline uint64_t tokenizer_checksum(const TokenizerSpec& spec) {
  uint64_t checksum = hash_bytes(spec.kind);
  for (const auto& [role, contents] : spec.files) checksum = hash_bytes(contents, hash_bytes(role, checksum));
  return checksum;
}

}  // namespace weft::token_file
