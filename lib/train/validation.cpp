#include "train/validation.hpp"

#include <cmath>

#include "infer/scoring.hpp"
#include "train/bleu_validation.hpp"

namespace weft {

std::optional<ValidationScores> score_validation(Solver& solver, const TrainingData& data, const TrainOptions& options,
                                                 const Mesh& mesh, StopVote& stop) {
  solver.link().show_model();
  ValidationScores scores;
  for (const ChoiceSet& set : data.choices) {
    std::optional<ChoiceScores> result =
        score_choices(set, {solver.model(), solver.tally(), mesh, 0, &stop}, solver.choice_losses());
    if (!result) return std::nullopt;
    scores.choices.push_back(std::move(*result));
  }
  const Scorer scorer{solver.model(), solver.tally(), mesh, static_cast<float>(options.solver.label_smoothing), &stop};
  for (const Split& split : data.valid()) {
    const Stopwatch watch;
    std::optional<Totals> totals = scorer.score(*split.plan, split.name);
    if (!totals) return std::nullopt;
    if (data.search && std::isfinite(totals->loss) &&
        !score_translations(split, data.model, data.tokenizers.target, options.bleu, solver.translator(), mesh, &stop,
                            *totals))
      return std::nullopt;
    scores.splits.push_back({split.name, split.whole, *totals, watch.seconds()});
  }
  scores.splits = with_whole_subsets(scores.splits);
  return scores;
}

double checkpoint_score(const Totals& totals, const std::string& metric) {
  if (metric == "loss") return totals.loss_bits();
  if (metric == "ppl") return std::exp2(totals.nll_loss_bits());
  if (metric == "bleu") return totals.bleu.value();
  if (metric == "chrf") return totals.chrf.value();
  return totals.nll_loss_bits();
}

}  // namespace weft
