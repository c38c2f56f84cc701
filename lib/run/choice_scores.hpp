#pragma once

#include "infer/scoring.hpp"
#include "run/choice_set.hpp"

namespace weft {

// How a model has answered a file of multiple-choice items.
struct ChoiceScores {
  struct Item {
    std::vector<double> scores;  // each choice's log-probability, in nats
    int64_t best = 0;            // the first, where several are equal
    int64_t best_norm = 0;       // by the score over the choice's length in characters
  };

  std::string name;
  std::vector<Item> items;
  double accuracy = 0;  // both are NaN if any score is not finite
  double accuracy_norm = 0;
  double seconds = 0;
};

// Collective. Every rank gets the same result, or nothing if they voted to stop. `losses` goes by sequence.
std::optional<ChoiceScores> score_choices(const ChoiceSet& set, const Scorer& scorer, PartLosses& losses);

}  // namespace weft
