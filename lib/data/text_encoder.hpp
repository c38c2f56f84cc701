#pragma once

#include <memory>

#include "data/chunk_pool.hpp"
#include "data/token_file.hpp"
#include "data/tokenizer.hpp"

namespace weft {

// How text must be read for a tokenizer of this kind.
TextRules text_rules(const std::string& kind, bool lines);

// Turns texts into token files. A chunk's place in the file is known only when all before it are encoded, so each rank
// first writes to a nameless file of its own, and then copies from there.
class TextEncoder {
 public:
  struct Result {
    token_file::Summary summary;
    int64_t unknown = 0;   // tokens that are a dictionary's <unk>
    int64_t cut_runs = 0;  // places where text had to be cut against the tokenizer's rule
  };

  // Collective. With `lines` each line is a document, and otherwise each file.
  TextEncoder(const ChunkPool& pool, TokenizerSpec spec, bool lines);
  ~TextEncoder();

  const Vocabulary& vocabulary() const { return vocabulary_; }

  // Collective. Writes and syncs `path`, whose folder all ranks must share.
  Result write(const TextSource& source, const Path& path, const std::string& label);

 private:
  struct Worker;
  struct Encoded;

  Encoded encode(Worker& worker) const;

  const ChunkPool& pool_;
  TokenizerSpec spec_;
  bool lines_;
  Vocabulary vocabulary_;
  std::vector<Worker> workers_;
};

}  // namespace weft
