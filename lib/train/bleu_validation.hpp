#pragma once

#include <string>

#include "infer/tally.hpp"
#include "infer/translator.hpp"
#include "run/training_data.hpp"

namespace weft {

// Collective. Translates a split into text by the target's `tokenizer`, and gives `totals` its BLEU and chrF. Returns
// false if the ranks voted to stop on the way.
bool score_translations(const Split& split, const ModelSpec& model, const TokenizerSpec& tokenizer,
                        const BleuOptions& options, Translator& translator, const Mesh& mesh, StopVote* stop,
                        Totals& totals);

// The part of a checkpoint's measure that the references and BLEU's tokenizer give.
std::string translation_scoring(const TrainingData& data, const TrainOptions& options);

}  // namespace weft
