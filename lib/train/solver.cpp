#include "train/solver.hpp"

#include <bit>
#include <cmath>

#include "core/activity.hpp"

namespace weft {

StepResult Solver::step(const Step& step, BatchFeed& feed, StopVote& stop) {
  const int64_t rounds = step.update.rounds(mesh_.layout(), mesh_.group());
  const Criterion criterion{tally_.loss_sums(), static_cast<float>(setup_.options.label_smoothing),
                            static_cast<float>(step.loss_scale)};
  tally_.clear();
  gradients_.begin_update(rounds, fixed_point(step), tally_.faults());
  for (int64_t round = 0; round < rounds; ++round) {
    if (votes_to_stop(step.update, round, stop)) {
      gradients_.abandon_update();
      return {};
    }
    sharded_.model.forward(take_batch(step, round, feed), Mode::train, sharded_.weights);
    sharded_.model.backward(criterion, sharded_.weights, gradients_);  // reduces each unit as it finishes
  }
  gradients_.all_reduce_across_replicas();
  return update_weights(step, feed, stop);
}

// Every replica holds the same gradient, so the first alone measures it. All ranks then get the same totals, and take
// the same decisions from them.
StepResult Solver::update_weights(const Step& step, const BatchFeed& feed, const StopVote& stop) {
  const activity::InPhase phase(Phase::update);
  if (mesh_.group() == 0) {
    gradients_.for_each_range(
        [&](Range, ConstTensor values) { device_.sum_of_squares(tally_.squared_norm(), values); });
  }
  const Totals totals = tally_.reduce(mesh_.world(), feed, stop.wanted());  // the update's one wait for the device
  sharded_.model.recycle_batches();
  const double per_token = 1 / (static_cast<double>(totals.tokens) * step.loss_scale);
  const double norm = std::sqrt(totals.squared_norm) * per_token;
  if (!std::isfinite(totals.loss) || !std::isfinite(norm) || totals.faults > 0) {
    return {StepResult::Outcome::not_finite, totals, norm, tally_.local_tokens()};
  }

  const AdamStep adam = adam_step(setup_.options.adam, step.number, step.learning_rate,
                                  per_token * clip_factor(norm, setup_.options.clip_norm));
  const Tensor working = sharded_.weights.working_copy();
  gradients_.for_each_range([&](Range range, ConstTensor values) {
    device_.adam({sharded_.weights.master().flat(range), moments_.first.flat(range), moments_.second.flat(range),
                  working.empty() ? Tensor{} : working.flat(range)},
                 values, adam);
  });
  sharded_.weights.changed();
  return {StepResult::Outcome::applied, totals, norm, tally_.local_tokens()};
}

Solver::Solver(const SolverSetup& setup, const Mesh& mesh, const Backend& backend, Arena& arena)
    : setup_(setup),
      mesh_(mesh),
      device_(*backend.device),
      sharded_(setup.model, setup.use, setup.options.no_reshard_after_forward, mesh.layout(), mesh.seat(), backend,
               arena),
      gradients_(sharded_.slicing, setup.options.reproducible, backend, arena),
      moments_(sharded_.slicing.local_size(), arena),
      tally_(device_, arena) {}

void Solver::reset_moments() {
  device_.zero(moments_.first);
  device_.zero(moments_.second);
}

// Leaves room for a gradient of 2^14 per token in every micro-batch, and so resolves about 2^-48 per token.
FixedPoint Solver::fixed_point(const Step& step) const {
  const auto ceiling = [](int64_t count) { return static_cast<double>(std::bit_ceil(static_cast<uint64_t>(count))); };
  const double limit = 0x1p62 / ceiling(step.batches_per_update);
  const double scale =
      limit / (0x1p14 * ceiling(setup_.batch_tokens)) / std::exp2(std::ceil(std::log2(step.loss_scale)));
  return {static_cast<float>(scale), static_cast<float>(limit)};
}

// Once any group begins its last round, its gradients are on their way to the others and the update must finish. So
// the last vote comes before that round of the last group, and is the only one that is waited for.
bool Solver::votes_to_stop(const Update& update, int64_t round, StopVote& stop) const {
  const int64_t last_vote = update.rounds(mesh_.layout(), mesh_.layout().groups() - 1) - 1;
  if (last_vote == 0 || round > last_vote) return false;
  const activity::InPhase phase(Phase::all_reduce);
  return round == last_vote ? stop.agreed() : stop.agreed_lazily();
}

const MicroBatch& Solver::take_batch(const Step& step, int64_t round, BatchFeed& feed) {
  const auto place = [&](const Update& update, int64_t in_round) {
    return update.place(mesh_.layout(), mesh_.seat(), in_round);
  };
  const std::optional<BatchPlace> next = place(step.update, round + 1);
  const MicroBatch& batch = feed.take(place(step.update, round), next ? next : place(step.following, 0));
  tally_.count(batch);
  return batch;
}

}  // namespace weft
