#pragma once

#include "comm/world.hpp"
#include "core/file.hpp"

namespace weft {

struct FolderSurvey {
  int distinct = 0;        // how many different folders the ranks see: 1 if it is shared
  int64_t free_bytes = 0;  // the least of any
};

// Collective. Looks at a --save-dir, or at its nearest parent if it does not exist yet, and leaves nothing behind.
// Throws a SharedError if it cannot be written.
FolderSurvey survey_folder(const World& world, const Path& save_dir);

}  // namespace weft
