#pragma once

#include "checkpoint/folder/finder.hpp"
#include "interop/model_file.hpp"
#include "run/options.hpp"

// Filling the weights of a model of which only a part is trained, or from a file that holds only a part. Every rank
// reads its own slices, so frozen weights never cross between replicas.
namespace weft {

// `spec` with the tuning that the file has, which is how the file can be compared with it.
ModelSpec as_tuned_in(const ModelFile& file, ModelSpec spec);

// Collective. Fills all the weights of a new run from `file`, or with null from the seed. So does a new adapter's A
// come from the seed, and its B is zero. Records the start model and the base in the header.
// `keep_in` is the save folder on the ranks that look after one, and otherwise empty.
void start_partially(ShardedModel& model, const ModelFile* file, uint64_t seed, CheckpointHeader& header,
                     const Path& keep_in, const Mesh& mesh);

// Collective. Fills the frozen weights of a run that goes on from `checkpoint`, and returns where they are now. Throws
// a SharedError if its base is gone, or has other weights.
BaseModel restore_base(ShardedModel& model, const FoundCheckpoint& checkpoint, const Tokenizers& saved,
                       const TrainOptions& options, const Path& keep_in, const Mesh& mesh);

}  // namespace weft
