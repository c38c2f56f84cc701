#pragma once

#include <optional>

#include "batch/batch_feed.hpp"
#include "checkpoint/header.hpp"
#include "comm/layout.hpp"

namespace weft {

// The micro-batches of one update. They are dealt to the context groups in turn, and each deal is a round. Without
// context parallelism, each rank is such a group.
struct Update {
  int64_t epoch = 1;
  Range batches;

  // The update that comes next in a run. It is short at the end of an epoch.
  static Update after(const Progress& progress) {
    const bool new_epoch = progress.end_of_epoch();
    const int64_t first = new_epoch ? 0 : progress.batch;
    return {progress.epoch + (new_epoch ? 1 : 0),
            {first, std::min(first + progress.batches_per_update, progress.epoch_batches)}};
  }

  void mark_done(Progress& progress) const {
    progress.epoch = epoch;
    progress.batch = batches.end;
  }

  // A shard group runs as many rounds as its first and busiest rank, and at least one. The last runs the fewest.
  int64_t rounds(const Layout& layout, int group) const {
    const int first = layout.context_group_of(static_cast<int>(layout.ranks_of(group).begin));
    return std::max<int64_t>(1, ceil_div(batches.size() - first, layout.context_groups()));
  }

  std::optional<BatchPlace> place(const Layout& layout, int rank, int64_t round) const {
    const int64_t index = batches.begin + round * layout.context_groups() + layout.context_group_of(rank);
    return index < batches.end ? std::optional(BatchPlace{epoch, index}) : std::nullopt;
  }
};

}  // namespace weft
