#pragma once

#include "checkpoint/folder/save_record.hpp"
#include "run/options.hpp"

namespace weft {

// Under wsd, a run that goes on from `before`, the header of the file at `path`, may have another end than was planned
// then. Throws InputError if either decay began before that save, since the rate would jump. `folders` are searched for
// an earlier save to recommend.
void refuse_moved_decay(const TrainOptions& options, const CheckpointHeader& before, const std::string& path,
                        const std::vector<FolderView>& folders);

}  // namespace weft
