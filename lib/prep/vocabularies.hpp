#pragma once

#include <span>

#include "prep/destination.hpp"
#include "prep/prep_options.hpp"
#include "prep/prep_texts.hpp"

namespace weft {

// The source, or the target of a parallel corpus.
struct Side {
  SideRequest request;
  std::vector<ListedText> listed;  // for each split, train first
  std::vector<TextSource> texts;
  TokenizerSpec spec;
  std::string dictionary_file;  // empty if none is to be written
  bool is_repeat = false;       // an earlier pair has the same training text
};

// The file that a learnt tokenizer is written to.
const char* learnt_file(const PrepOptions& options);

// Collective. Learns one tokenizer from the training text of all the sides of that many pairs, and gives it to each.
void learn_tokenizer(const World& world, const PrepOptions& options, std::span<Side> sides, int64_t pairs,
                     const Destination& destination);

// Collective. Makes those that the sides ask for from their training text, and writes all that are new.
void make_dictionaries(const ChunkPool& pool, bool is_joined, std::span<Side> sides, const Destination& destination);

}  // namespace weft
