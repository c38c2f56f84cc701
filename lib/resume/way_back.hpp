#pragma once

#include "resume/choice.hpp"

// Going back behind the run's newest state, after a divergence or a faulty rank. Nothing here does I/O.
namespace weft {

// A rank was found to compute wrongly.
struct Fault {
  Lineage lineage;    // includes the saves of its launch, and those that the launch went on from
  int64_t sound = 0;  // the work up to which they are not in doubt

  bool taints(const SaveRecord& save) const { return save.work > sound && lineage.includes(save.lineage.id); }
};

struct WayBack {
  enum class Cause { divergence, fault };

  Cause cause = Cause::divergence;
  CheckpointHeader from;  // the state that is left; after a divergence, with the rewinds that are to hold
  int64_t work = 0;       // the most that the state to go on from may have

  int64_t last_update() const { return work - from.progress.updates_before_reset; }
};

// Fills in CheckpointHeader::fallbacks for a save, so that retention keeps a way back from it. A run that has ended
// needs none, and is taken on trust.
void set_fallbacks(const TrainOptions& options, bool has_ended, CheckpointHeader& header);

// For a launch that would go on from a tainted save. Later launches' saves are not, so the run goes back only once.
std::optional<WayBack> way_back_from(const std::vector<Fault>& faults, const LaunchFacts& facts,
                                     const LaunchDecision& decision);

// The folders with only the files that lie on the way, of which newest_save() is the one to go on from. They have none
// if the run goes back to where it began.
std::vector<FolderView> folders_on(const WayBack& way, const LaunchFacts& facts);

// Whether there is such a save or beginning. Of `facts`, these two use only the folders, the start model and the file
// to restore.
bool is_open(const WayBack& way, const LaunchFacts& facts);

// `facts` are those of the launch, and `earlier` is the header of that newest save, if there is one. Throws InputError
// if the way is not open.
LaunchDecision decide_return(const TrainOptions& options, const LaunchFacts& facts, const WayBack& way,
                             const std::optional<CheckpointHeader>& earlier);

}  // namespace weft
