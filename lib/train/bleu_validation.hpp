#pragma once

#include <optional>

#include "infer/translator.hpp"
#include "train/training_data.hpp"

namespace weft {

// Collective. Translates a validation split, and scores it as sacreBLEU does. Gives nothing if the ranks voted to stop
// on the way.
std::optional<double> validation_bleu(const Split& split, const TrainingData& data, const BleuOptions& options,
                                      Translator& translator, const Mesh& mesh, StopVote& stop);

}  // namespace weft
