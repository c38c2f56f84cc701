#pragma once

#include <optional>
#include <vector>

#include "run/choice_scores.hpp"
#include "run/language_pairs.hpp"
#include "run/training_data.hpp"
#include "train/solver.hpp"

namespace weft {

struct ValidationScores {
  std::vector<SplitScore> splits;  // the first chooses the best checkpoint
  std::vector<ChoiceScores> choices;
};

// Collective. Scores the validation splits and the multiple-choice items. Gives nothing if the ranks chose to stop on
// the way, so that the resumed run makes the whole validation.
std::optional<ValidationScores> score_validation(Solver& solver, const TrainingData& data, const TrainOptions& options,
                                                 const Mesh& mesh, StopVote& stop);

// What --best-checkpoint-metric takes from a split's totals.
double checkpoint_score(const Totals& totals, const std::string& metric);

}  // namespace weft
