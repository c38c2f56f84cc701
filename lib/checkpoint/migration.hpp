#pragma once

#include "checkpoint/file_names.hpp"
#include "checkpoint/header.hpp"

// Headers that have no `save`, and so no lineage. The saves of such a run count as one chain, in the order of time.
namespace weft {

// Fills in what follows from the rest of the header.
void add_lineage(CheckpointHeader& header);

bool had_no_lineage(const CheckpointHeader& header);

// Such a header knows what --restore-file gave only by this path. Empty if there is none.
std::string restored_path(const CheckpointHeader& header);

// Such a header lacks the score of its own weights, but its file's name may tell it.
void take_score_from_name(CheckpointHeader& header, const FileName& name);

}  // namespace weft
