#pragma once

#include <optional>

#include "health/verdict.hpp"
#include "run/update.hpp"

// Which batches --on-divergence rewind passes over. It follows from the run's Progress alone, and never from the
// checkpoints at hand, so the run stays repeatable. Nothing here does I/O.
namespace weft {

// After each update that was applied, once its spike, if it had one, is in `progress`.
void note_update(Progress& progress, const Update& update, bool spiked, Verdict verdict);

// What has this update, which comes next, among those that the run passes over; null if it is to be trained on.
const BatchSpan* passed_over(const Progress& progress, const Update& update);

// No rewind of this run needs a checkpoint from before the newest that has at most this work.
int64_t furthest_rewind(const Progress& progress);

struct Blame {
  BatchSpan batches;
  std::optional<int64_t> back_to;  // the most work of a state to go on from; nothing if the present one serves
  Rewinds rewinds;                 // with this one
};

// For a run that has diverged. `failed` is the update that was not finite, if its own batches may be all that is wrong.
// Returns nothing if no suspect is left, or the run would have had more than `most` rewinds.
//
// The failed update is blamed first, which costs no work. If the loss has just spiked and not recovered, or the next
// updates fail too, the weights are at fault. Then earlier updates are tried one at a time, each in place of the one
// before, and at last the whole stretch that they lie in.
std::optional<Blame> decide_blame(const Progress& progress, const std::optional<Update>& failed, int64_t most);

}  // namespace weft
