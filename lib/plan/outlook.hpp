#pragma once

#include "comm/mesh.hpp"
#include "run/options.hpp"
#include "run/training_data.hpp"

// What a user should know of a run before it has cost anything.
namespace weft {

inline constexpr double kSecondsInADay = 86400;

// A run's length and its checkpoints, from its first update.
struct Outlook {
  // `epoch_batches` is 0 if the data is not known. Epochs are then counted only where --max-epoch ends the run.
  Outlook(const TrainOptions& options, int64_t batches_per_update, int64_t epoch_batches);

  int64_t epoch_updates = 0;          // 0 if it is not known
  std::optional<int64_t> updates;     // by --max-update or --max-epoch
  double kept_per_update = 0;         // checkpoints that no flag removes again
  std::optional<double> checkpoints;  // the most files at one time; nothing if they grow to no known end
};

// Which ranks get no micro-batch in an update of `batches`, or fewer than the rest, and the cure. Empty if none does.
// `mesh_ranks` has, for each rank of the world, its rank in the mesh.
std::string idle_ranks_text(int64_t batches, int64_t epoch_batches, const std::vector<int>& mesh_ranks,
                            const Layout& layout);

// Says if micro-batches are smaller than the flags suggest. Throws InputError if samples have one length, and an update
// would still fall a tenth short of --tokens-per-update.
void check_update_size(const TrainOptions& options, const TrainingData& data, int ranks);

// Collective. Names the ranks that get no micro-batch in an update, or fewer than the rest.
void warn_of_idle_ranks(const Progress& progress, const Mesh& mesh);

// If no flag will end the run, says so, with the disk that its kept checkpoints fill. `peak_updates_per_second` is the
// rate at the devices' peak arithmetic, or 0 if that is not known.
void warn_of_no_end(const TrainOptions& options, const Progress& progress, int64_t checkpoint_bytes,
                    double peak_updates_per_second);

}  // namespace weft
