#pragma once

#include "comm/mesh.hpp"
#include "train/options.hpp"

// What a user should know of a run before it has cost anything.
namespace weft {

// Collective. Names the ranks that get no micro-batch in an update, or fewer than the rest.
void warn_of_idle_ranks(const Progress& progress, const Mesh& mesh);

// If no flag will end the run, says so, with the disk that its kept checkpoints fill. `peak_updates_per_second` is the
// rate at the devices' peak arithmetic, or 0 if that is not known.
void warn_of_no_end(const TrainOptions& options, const Progress& progress, int64_t checkpoint_bytes,
                    double peak_updates_per_second);

}  // namespace weft
