#pragma once

#include <string>
#include <vector>

#include "prep/chunk_pool.hpp"
#include "prep/prep.hpp"
#include "prep/text_source.hpp"
#include "tokenize/dictionary.hpp"

// The text of each split, from the flags that name it to chunks that any rank can read.
namespace weft {

// One language of one split.
struct ListedText {
  std::string split;
  std::string origin;  // as the user named it
  std::vector<TextFile> files;
};

// Collective. Only rank 0 walks the folders, which spares a shared file system and gives all ranks one list.
std::vector<ListedText> list_texts(const World& world, const PrepOptions& options, const std::string& language);

// Collective. Packed files and Parquet are read through once, which gives the size of their text and finds any damage
// before the encoding begins.
TextSource open_text(const ChunkPool& pool, const ListedText& text, const TextRules& rules);

// Collective. Each file of the source must have as many lines as the target's file in the same place.
void check_aligned(const ChunkPool& pool, const TextSource& source, const TextSource& target);

// About `bytes` of the text, from evenly spaced chunks, or all of it.
std::string sample_text(const TextSource& source, int64_t bytes);

[[noreturn]] void refuse_empty(const std::string& origin);

// The value of --documents for this split. Where none was given, JSON Lines and Parquet are known by their names, and
// any other file is one document with --model and else lines. Throws InputError if the names do not settle it.
std::string document_kind(const PrepOptions& options, const ListedText& text);

// Collective. Only rank 0 gets the counts.
WordCounts count_words(const ChunkPool& pool, const TextSource& source);

}  // namespace weft
