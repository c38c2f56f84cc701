#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "corpus/corpus.hpp"

namespace weft {

// One that is empty is inferred from the files.
struct Languages {
  std::string source;
  std::string target;

  friend bool operator==(const Languages&, const Languages&) = default;
};

// "en-de", with a star for a language that is empty.
std::string name_of(const Languages& pair);

// The pairs of a list such as "en-de,en-fi". Throws InputError if an entry is none.
std::vector<Languages> parse_pairs(const std::string& list);

// An empty language agrees with any.
bool agree(const Languages& a, const Languages& b);

// A language becomes part of the names of files. Throws InputError, beginning with `origin`, if this one cannot.
void check_language(const std::string& language, const std::string& origin);

// Document d of the target translates document d of the source. Each is a sentence, and ends in </s>.
struct ParallelCorpus {
  Languages languages;
  std::unique_ptr<Corpus> source;
  std::unique_ptr<Corpus> target;  // null if the split has only a source

  // The target's lines as `weft prep` read them, with a token for each byte. Null if they were not kept.
  std::unique_ptr<Corpus> references{};

  // Language tokens that are not stored, and are to be put before each sentence of a side.
  std::optional<int32_t> source_opening{};
  std::optional<int32_t> target_opening{};
};

// Whether DATA holds parallel token files or a parallel data-bin.
bool is_parallel(const Path& data);

// A pair that was prepared in the other direction is found too.
bool has_parallel_split(const Path& data, const std::string& split, const Languages& languages);

// DATA without the folders that lack this split for this pair. Nothing if all do.
std::optional<Path> folders_with_pair(const Path& data, const std::string& split, const Languages& pair);

// Throws InputError as open_corpus does, and if DATA is not parallel, lacks the languages, or leaves them in doubt.
ParallelCorpus open_parallel_corpus(const Path& data, const std::string& split, const Languages& languages);

}  // namespace weft
