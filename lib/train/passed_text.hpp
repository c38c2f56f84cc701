#pragma once

#include "run/training_data.hpp"
#include "run/update.hpp"

namespace weft {

// "micro-batches 40 to 43 of epoch 1", counted from 1 as the log's epochs are.
std::string batches_text(const BatchSpan& batches);

// Where in the save folder the samples of the update that begins these batches are written.
Path passed_text_path(const Path& save_dir, const BatchSpan& batches);

// One JSON line for each sample of the update, with its text if the data has a tokenizer, and else its ids.
std::string samples_of(const Update& update, const TrainingData& data);

}  // namespace weft
