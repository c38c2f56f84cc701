#pragma once

#include <algorithm>
#include <memory>
#include <span>
#include <string>

#include "core/file.hpp"
#include "corpus/shared_tokenizer.hpp"

namespace weft {

struct CorpusInfo {
  Path path;
  int64_t tokens = 0;     // at least 1
  int64_t documents = 0;  // at least 1
  Vocabulary vocabulary;
  SharedTokenizer tokenizer;
  uint64_t digest = 0;      // stored in the file, or else taken from its size and samples
  bool has_scored = false;  // whether it says which tokens count in the loss, as a file of conversations does
};

// A stream of tokens cut into documents, read in slices and never loaded whole. Any thread may read.
class Corpus {
 public:
  virtual ~Corpus() = default;

  virtual const CorpusInfo& info() const = 0;

  // Throws InputError for an id past the vocabulary.
  virtual void read_tokens(int64_t first, std::span<int32_t> ids) const = 0;

  // Document d is the tokens [offset d, offset d + 1).
  virtual void read_offsets(int64_t first, std::span<int64_t> offsets) const = 0;

  // For each token, 1 if it counts in the loss, and otherwise 0. Without `has_scored` all count.
  virtual void read_scored(int64_t /*first*/, std::span<uint8_t> scored) const { std::ranges::fill(scored, 1); }
};

// Whether `data` has a split of this name, such as "valid". It is a folder of token files or a fairseq data-bin, or a
// list of them between colons.
bool has_split(const Path& data, const std::string& split);

// Throws InputError if the split is missing, truncated, foreign, empty or parallel.
std::unique_ptr<Corpus> open_corpus(const Path& data, const std::string& split);

}  // namespace weft
