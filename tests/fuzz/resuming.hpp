#pragma once

#include "checkpoint/header.hpp"
#include "core/file.hpp"

namespace weft::fuzz {

// Takes the decisions of a run that goes on from this header, which is that of the last checkpoint in `folder`: at its
// launch, in a few updates, after a divergence, and about the folder.
void resume_from(const CheckpointHeader& header, const Path& folder);

}  // namespace weft::fuzz
