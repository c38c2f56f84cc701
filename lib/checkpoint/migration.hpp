#pragma once

#include <functional>

#include "checkpoint/flat_runs.hpp"
#include "checkpoint/folder/file_names.hpp"
#include "checkpoint/header.hpp"
#include "comm/layout.hpp"
#include "core/file.hpp"

// All that Weft knows of the checkpoints of release 0.1.0, whose headers have no `save`. The saves of such a run count
// as one chain, in the order of time.
namespace weft::migration {

// Adds the two keys that stand for the validation data, of which that release recorded nothing.
Measure with_stand_ins(Measure measure, const CheckpointHeader& header);

// Fills in what follows from the rest of the header.
void complete(CheckpointHeader& header);

// For any header that records no course. How the run came to this state is not known, so it cannot go back behind it.
void begin_course(Progress& progress);

// Rates of dropout were stored only as the flags that were given. The others had the arch's values.
void restore_dropout(CheckpointHeader& header);

bool applies_to(const CheckpointHeader& header);

// The score of the file's own weights, which only its name may tell.
void take_score_from_name(CheckpointHeader& header, const FileName& name);

// Such a header knows its start model and its --restore-file only by their paths, so what those lead to now must serve.
void identify_paths(CheckpointHeader& header, const std::function<StartModel(const Path&)>& start_model_at,
                    const std::function<Restored(const Path&)>& save_at);

// Whether the run began from this model's folder under that release's rules for reading one, so that its checkpoints
// describe its model better than the folder does. Its later saves still have no record of a start token.
bool read_folder_otherwise(const CheckpointHeader& header, const Tokenizers& tokenizers, const Path& folder);

// How /replica_state held a model: an untied head lay inside the root unit, and every unit was padded to the least
// common multiple of the group sizes.
struct Arrangement {
  std::vector<Parameter> parameters;  // with their places of that time
  FlatArray flat;
};
Arrangement arrangement_of(const ParameterTable& table, const Slicing& slicing, const Layout& layout);

}  // namespace weft::migration
