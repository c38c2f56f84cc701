#pragma once

#include <vector>

#include "prep/destination.hpp"
#include "prep/text_file.hpp"

// Text that comes only once, and only to rank 0.
namespace weft {

// Whether the path is -, /dev/stdin or the like of /dev/fd/63, which mean something else in each process.
bool is_descriptor(const Path& path);

// The same, or a FIFO.
bool is_pipe(const Path& path);

// Collective. Rank 0 saves the pipes among these files as scratch files, which take their places: any rank can read
// those, and as often as a vocabulary needs. All are read at once, since one program may be writing to several.
void save_pipes(const World& world, const std::vector<TextFile*>& files, Destination& destination);

}  // namespace weft
