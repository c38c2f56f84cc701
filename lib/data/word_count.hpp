#pragma once

#include "data/chunk_pool.hpp"
#include "data/dictionary.hpp"
#include "data/text_source.hpp"

namespace weft {

// Collective. Only rank 0 gets the counts.
WordCounts count_words(const ChunkPool& pool, const TextSource& source);

}  // namespace weft
