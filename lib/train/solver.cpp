#include "train/solver.hpp"

#include <bit>
#include <cmath>

#include "core/activity.hpp"

namespace weft {
namespace {

// What turns the summed gradient into the mean over tokens (or sentences), with no loss scale.
double per_token(const Totals& totals, const UpdatePlan& step) {
  return 1 / (static_cast<double>(totals.sample_size()) * step.loss_scale);
}

}  // namespace

UpdateResult Solver::step(const UpdatePlan& step, BatchFeed& feed, StopVote& stop) {
  const int64_t rounds = step.update.rounds(mesh_.layout(), mesh_.group());
  const Criterion criterion{.sums = tally_.loss_sums(),
                            .label_smoothing = static_cast<float>(setup_.options.label_smoothing),
                            .gradient_scale = static_cast<float>(step.loss_scale),
                            .z_loss = static_cast<float>(setup_.options.z_loss),
                            .experts = tally_.expert_sums()};
  tally_.clear();
  gradients_.set_replica_sum(link_.begin_update(step.number), criterion.gradient_scale);
  gradients_.begin_update(step.number, rounds, fixed_point(step), tally_.faults(),
                          mesh_.group() == 0 || link_.apart() ? tally_.squared_norm() : Tensor{});
  for (int64_t round = 0; round < rounds; ++round) {
    if (votes_to_stop(step.update, round, stop)) {
      gradients_.abandon_update();
      return {};
    }
    // Between a first round that gathers and a last that reduces, the matmuls have the device to themselves.
    device_.expect_collectives(setup_.options.reduce_once != true || round == 0 || round + 1 == rounds);
    sharded_.model.forward(take_batch(step, round, feed), Mode::train, sharded_.weights);
    sharded_.model.backward(criterion, sharded_.weights, gradients_);  // reduces each unit as it finishes
  }
  gradients_.all_reduce_across_replicas();
  return update_weights(step, feed, stop);
}

// Every replica holds the same gradient, so the first alone has measured it. All ranks then get the same totals, and
// take the same decisions from them. Replicas that train apart still skip together, but each follows its own gradient;
// the norm that is reported is then the root mean square of theirs.
UpdateResult Solver::update_weights(const UpdatePlan& step, const BatchFeed& feed, const StopVote& stop) {
  const activity::InPhase phase(Phase::update);
  const Votes votes{.stop = stop.wanted(), .save = step.wants_save};
  const Totals totals = tally_.reduce(mesh_.world(), feed, votes);  // the update's one wait for the device
  sharded_.model.recycle_batches();
  const int gradients = link_.apart() ? mesh_.layout().groups() : 1;
  const double norm = std::sqrt(totals.squared_norm * gradients) * per_token(totals, step);
  if (!std::isfinite(totals.loss) || !std::isfinite(norm) || totals.faults > 0) {
    return {UpdateResult::Outcome::not_finite, totals, norm, tally_.local_tokens()};
  }

  const Totals own = link_.apart() ? tally_.within(mesh_.shard()) : totals;
  if (own.tokens > 0) run_optimizer(step, own);
  return {UpdateResult::Outcome::applied, totals, norm, tally_.local_tokens(),
          link_.end_update(step.number, own.tokens)};
}

void Solver::run_optimizer(const UpdatePlan& step, const Totals& totals) {
  const double norm = std::sqrt(totals.squared_norm) * per_token(totals, step);
  const double scale = per_token(totals, step) * clip_factor(norm, setup_.options.clip_norm);
  optimizer_.step({step.number, step.learning_rate, scale});
}

Solver::Solver(const SolverSetup& setup, const Mesh& mesh, const Backend& backend, Arena& arena)
    : SolverBuffers(setup, mesh.layout(), mesh.rank(), backend, arena),
      setup_(setup),
      mesh_(mesh),
      device_(*backend.device),
      state_device_(backend.state_device()),
      link_(setup.options.link, {link_buffers_, sharded_, gradients_, optimizer_}, mesh, backend) {}

void Solver::reset_optimizer() {
  link_.reset();
  optimizer_.reset();
}

RunState Solver::state() {
  RunState state{{sharded_.weights.master()}, &state_device_, link_.state()};
  for (const ShardedOptimizer::Array& array : optimizer_.state()) state.arrays.push_back(array.values);
  return state;
}

// Leaves room for a gradient of 2^14 per token in every micro-batch, and so resolves about 2^-48 per token.
// Each part of a shared micro-batch is a term of its own.
FixedPoint Solver::fixed_point(const UpdatePlan& step) const {
  const auto ceiling = [](int64_t count) { return static_cast<double>(std::bit_ceil(static_cast<uint64_t>(count))); };
  const int64_t parts = setup_.use.context_parallel;
  const double limit = 0x1p62 / ceiling(step.batches_per_update * parts);
  const double scale = limit / (0x1p14 * ceiling(ceil_div(setup_.batch_tokens, parts))) /
                       std::exp2(std::ceil(std::log2(step.loss_scale)));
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

const MicroBatch& Solver::take_batch(const UpdatePlan& step, int64_t round, BatchFeed& feed) {
  const auto place = [&](const Update& update, int64_t in_round) {
    return update.place(mesh_.layout(), mesh_.rank(), in_round);
  };
  const std::optional<BatchPlace> next = place(step.update, round + 1);
  const ContextGroup group = sharded_.model.context_group();
  const MicroBatch& batch = group.agreed(feed.take(place(step.update, round), next ? next : place(step.following, 0)));
  tally_.count(batch, group);
  return batch;
}

}  // namespace weft
