#pragma once

#include <span>
#include <vector>

#include "core/numbers.hpp"

namespace weft {

// One round of an exchange in which rows travel to their experts, as one member of the axis sees it. Pure arithmetic.
//
// Each member serves an equal run of the experts. It queues their rows by expert, and then by the member that they come
// from, and a round takes the next rows of every queue. A member's own rows are sorted by expert, so those that it
// sends to another in a round lie together.
struct ExpertRound {
  // The rows of one expert from one member.
  struct Run {
    int64_t arrived = 0;  // their first row as they arrive, member after member
    Range queued;         // and all of them in the order of the queue
  };

  std::vector<Range> sent;       // by member: among this one's sorted rows
  std::vector<Range> arrived;    // by member
  std::vector<int64_t> offsets;  // of the experts that are served here, in the order of the queue
  std::vector<Run> runs;

  int64_t rows() const { return offsets.back(); }
};

// counts[members, experts] has each member's rows for each expert. No member gets more than `capacity` rows in a round.
// All members get the same number of rounds, which is at least 1.
std::vector<ExpertRound> plan_expert_rounds(std::span<const int64_t> counts, int members, int place, int64_t capacity);

}  // namespace weft
