#pragma once

#include "resume/requests.hpp"

namespace weft {

// What a launch would train otherwise than the run did up to `before`, in words.
std::vector<std::string> training_changes(const TrainOptions& options, const CheckpointHeader& before,
                                          const CheckpointHeader& now);

// Begins a new course in `now`, the header that a launch goes on from, if it has such changes or follows a request.
// The state at a turn is taken on trust, since the run cannot go back behind it by itself. `before` is null at a start.
void follow_turn(const TrainOptions& options, const Requests& requests, const CheckpointHeader* before,
                 CheckpointHeader& now);

}  // namespace weft
