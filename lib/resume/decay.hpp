#pragma once

#include "checkpoint/folder/save_record.hpp"
#include "run/options.hpp"

namespace weft {

// Under wsd, a run that goes on from `before`, the header of the file at `path`, may have another end than was planned
// then. Throws InputError if either decay began before that save, since the rate would jump. `folders` are searched for
// an earlier save to recommend.
void refuse_moved_decay(const TrainOptions& options, const CheckpointHeader& before, const std::string& path,
                        const std::vector<FolderView>& folders);

// Under wsd, these say if the run will end before its decay is over, or has done so by `flag`.
void warn_of_short_epochs(const TrainOptions& options, const Progress& progress);
void warn_of_unfinished_decay(const TrainOptions& options, int64_t updates, const char* flag);

}  // namespace weft
