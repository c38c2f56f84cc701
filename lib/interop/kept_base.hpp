#pragma once

#include "interop/model_file.hpp"

// A run replaces and removes its checkpoints. So a run whose base is one of those keeps that file in its own folder.
namespace weft {

// Where the base of this checkpoint is: the kept file if there is one, and otherwise the path that it has recorded.
Path find_base(const BaseModel& base, const Path& checkpoint);

// Links or copies `source`, which holds `base`, into the folder, with any bases of its own. Does nothing for a model
// that no run would replace. `read` is the save that has been read from it, if that is known.
void keep_base(BaseModel base, Path source, std::optional<SaveId> read, const Path& save_dir);

}  // namespace weft
