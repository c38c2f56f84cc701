#pragma once

#include <string>
#include <vector>

#include "data/chunk_pool.hpp"
#include "data/destination.hpp"
#include "data/prep.hpp"
#include "data/text_source.hpp"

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

// Collective. Packed files cannot be read in slices, so they are first unpacked into the destination's scratch files.
TextSource open_text(const ChunkPool& pool, const ListedText& text, const TextRules& rules, Destination& destination);

// Collective. Each file of the source must have as many lines as its fellow.
void check_aligned(const ChunkPool& pool, const TextSource& source, const TextSource& target);

// About `bytes` of the text, from evenly spaced chunks, or all of it.
std::string sample_text(const TextSource& source, int64_t bytes);

[[noreturn]] void refuse_empty(const std::string& origin);

}  // namespace weft
