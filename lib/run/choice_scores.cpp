#include "run/choice_scores.hpp"

#include <algorithm>
#include <cmath>
#include <functional>

#include "core/activity.hpp"
#include "core/unicode.hpp"

namespace weft {
namespace {

int64_t place_of_best(const std::vector<double>& scores) {
  return std::ranges::max_element(scores) - scores.begin();
}

ChoiceScores::Item rank_choices(const ChoiceItem& item, std::span<const double> scores) {
  std::vector<double> by_character(scores.size());
  std::ranges::transform(scores, item.choices, by_character.begin(), [](double score, const std::string& choice) {
    return score / static_cast<double>(std::ssize(choice) - std::ranges::count_if(choice, unicode::is_continuation));
  });
  std::vector<double> plain(scores.begin(), scores.end());
  const int64_t best = place_of_best(plain);
  return {std::move(plain), best, place_of_best(by_character)};
}

}  // namespace

std::optional<ChoiceScores> score_choices(const ChoiceSet& set, const Scorer& scorer, PartLosses& losses) {
  const Stopwatch watch;
  std::vector<double> scores(set.choices());
  const Breakdown keep{losses, [&](int64_t index, const MicroBatch&, std::span<const double> nats) {
                         if (nats.empty()) return;
                         std::ranges::transform(nats, scores.begin() + set.first_choice_of(index), std::negate());
                       }};
  const std::optional<Totals> totals = scorer.score(set, set.name(), &keep);
  if (!totals) return std::nullopt;
  scorer.mesh.world().all().all_reduce(std::span(scores), Communicator::Op::sum);  // all but one term are 0

  ChoiceScores result{.name = set.name()};
  std::span<const double> rest = scores;
  for (const ChoiceItem& item : set.items()) {
    const ChoiceScores::Item& ranked = result.items.emplace_back(rank_choices(item, rest.first(item.choices.size())));
    rest = rest.subspan(item.choices.size());
    result.accuracy += ranked.best == item.answer ? 1 : 0;
    result.accuracy_norm += ranked.best_norm == item.answer ? 1 : 0;
  }
  const double count = std::isfinite(totals->nll_loss) ? static_cast<double>(result.items.size()) : NAN;
  result.accuracy /= count;
  result.accuracy_norm /= count;
  result.seconds = watch.seconds();
  return result;
}

}  // namespace weft
