#pragma once

#include <array>
#include <bit>
#include <span>
#include <vector>

#include "core/file.hpp"
#include "core/hash.hpp"
#include "corpus/parallel_corpus.hpp"

// The token file, whose format docs/formats.md defines.
namespace weft::token_file {

static_assert(std::endian::native == std::endian::little, "arrays move between file and memory unconverted");

inline constexpr int64_t kFormatVersion = 1;
inline constexpr int64_t kScoredFormatVersion = 2;  // with /scored, which a reader of version 1 would ignore
inline constexpr const char* kSourceGroup = "/source";
inline constexpr const char* kTargetGroup = "/target";

// The groups of a parallel corpus, by stream: the ids of both sides, and then the raw text of both.
inline constexpr std::array kGroups{kSourceGroup, kTargetGroup, "/source_text", "/target_text"};

// The bytes of the narrowest unsigned type that holds every id: 1, 2 or 4.
int64_t id_bytes(const Vocabulary& vocabulary);

// The ids as they are stored.
void narrow(const Vocabulary& vocabulary, std::span<const int32_t> ids, std::vector<std::byte>& bytes);

// A polynomial hash of the ids and the ends of documents, so that the digests of slices join into that of the whole.
class Digest {
 public:
  void add_tokens(std::span<const int32_t> ids) {
    for (const int32_t id : ids) append({mix64(static_cast<uint64_t>(id) + 2), kBase});
  }
  void end_document() { append({mix64(1), kBase}); }
  void append(const Digest& next) {
    sum_ += power_ * next.sum_;
    power_ *= next.power_;
  }
  uint64_t value() const { return mix64(sum_); }

  Digest() = default;

 private:
  static constexpr uint64_t kBase = 0x9E3779B97F4A7C15ULL;

  Digest(uint64_t sum, uint64_t power) : sum_(sum), power_(power) {}

  uint64_t sum_ = 0;
  uint64_t power_ = 1;
};

// The size and digest of a corpus, or of a slice of one.
struct Summary {
  int64_t tokens = 0;
  int64_t documents = 0;  // that end in it
  Digest digest;

  void append(const Summary& next) {
    tokens += next.tokens;
    documents += next.documents;
    digest.append(next.digest);
  }
};

// Where an array and its checksums begin in the file, and the array's size. All are in bytes.
struct ArrayPlace {
  int64_t elements = 0;
  int64_t checksums = 0;
  int64_t bytes = 0;
};

struct Placement {
  ArrayPlace tokens;
  ArrayPlace offsets;
  ArrayPlace scored{};  // only of a stream that has it
};

// Writes all but the contents of the arrays and their checksums. With `languages` the streams are the first of
// kGroups; without, there is one.
std::vector<Placement> lay_out(const Path& path, const std::vector<CorpusInfo>& streams, const Languages* languages);

}  // namespace weft::token_file
