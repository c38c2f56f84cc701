#include "infer/scoring.hpp"

#include "core/activity.hpp"
#include "core/log.hpp"

namespace weft {

std::optional<Totals> Scorer::score(const BatchPlan& plan, const std::string& name, const Breakdown* breakdown) const {
  const activity::InPhase phase(Phase::validate);
  const int64_t at_once = mesh.layout().context_groups();
  const int64_t own = mesh.layout().context_group_of(mesh.rank());
  const ContextGroup group = model.model.context_group();
  const auto place = [&](int64_t first) {
    const int64_t index = first + own;
    return index < plan.size() ? std::optional(BatchPlace{1, index}) : std::nullopt;
  };
  BatchFeed feed(plan);
  tally.clear();
  Stopwatch since_status;
  for (int64_t first = 0; first < plan.size(); first += at_once) {
    if (stop != nullptr && stop->agreed_lazily()) return std::nullopt;
    const MicroBatch& batch = group.agreed(feed.take(place(first), place(first + at_once)));
    tally.count(batch, group);
    model.model.forward(batch, Mode::evaluate, model.weights);
    const LossParts parts = breakdown != nullptr ? breakdown->losses.begin(batch) : LossParts{};
    model.model.score({.sums = tally.loss_sums(), .label_smoothing = label_smoothing, .parts = parts}, model.weights);
    if (breakdown != nullptr) breakdown->take(first + own, batch, breakdown->losses.read(group));
    if (since_status.seconds() > 0.2) {
      log::status(fmt::format("scoring {}: {} of {} micro-batches", name, first, plan.size()));
      since_status = {};
    }
  }
  if (stop != nullptr) stop->withdraw();
  Totals totals = tally.reduce(mesh.world(), feed);
  model.model.recycle_batches();
  if (totals.tokens == 0) {
    throw SharedError(
        fmt::format("no token of {} counts in the loss, once the samples that are too long are skipped. Raise "
                    "--max-tokens or --max-target-positions.",
                    name),
        true);
  }
  return totals;
}

}  // namespace weft
