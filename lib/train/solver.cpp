#include "train/solver.hpp"

#include <bit>
#include <cmath>

#include "core/activity.hpp"
#include "core/hash.hpp"
#include "shard/gradient_checksum.hpp"

namespace weft {
namespace {

// What turns the summed gradient into the mean over tokens (or sentences), with no loss scale.
double per_token(const Totals& totals, const UpdatePlan& step) {
  return 1 / (static_cast<double>(totals.sample_size()) * step.loss_scale);
}

}  // namespace

UpdateResult Solver::step(const UpdatePlan& step, BatchFeed& feed, StopVote& stop, const Review& review) {
  UpdateResult result = sum_gradient(step, feed, stop);
  if (result.outcome != UpdateResult::Outcome::dropped) result = review(result);
  if (result.outcome == UpdateResult::Outcome::applied) update_weights(step, result);
  return result;
}

UpdateResult Solver::sum_gradient(const UpdatePlan& step, BatchFeed& feed, StopVote& stop) {
  const int64_t rounds = step.update.rounds(mesh_.layout(), mesh_.group());
  const Criterion criterion = criterion_of(step);
  tally_.clear();
  guard_.set_update(step.number);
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
  return measure(step, feed, stop);
}

// Every replica holds the same gradient, so the first alone has measured it. All ranks then get the same totals, and
// take the same decisions from them. Replicas that train apart still skip together, but each follows its own gradient;
// the norm that is reported is then the root mean square of theirs.
UpdateResult Solver::measure(const UpdatePlan& step, const BatchFeed& feed, const StopVote& stop) {
  const activity::InPhase phase(Phase::update);
  const Votes votes{
      .stop = stop.wanted(), .save = step.wants_save, .state_changed = [&] { return !guard_.judge().empty(); }};
  guard_.fetch();
  const Totals totals = tally_.reduce(mesh_.world(), feed, votes);  // the update's one wait for the device
  sharded_.model.recycle_batches();
  if (totals.changed_states > 0) verify_state();
  const int gradients = link_.apart() ? mesh_.layout().groups() : 1;
  const double norm = std::sqrt(totals.squared_norm * gradients) * per_token(totals, step);
  if (!std::isfinite(totals.loss) || !std::isfinite(norm) || totals.faults > 0) {
    verify_state();  // a flipped bit may be the cause, and no optimizer will pass over it
    return {UpdateResult::Outcome::not_finite, totals, norm, tally_.local_tokens()};
  }
  return {UpdateResult::Outcome::applied, totals, norm, tally_.local_tokens()};
}

void Solver::update_weights(const UpdatePlan& step, UpdateResult& result) {
  const activity::InPhase phase(Phase::update);
  const Totals own = link_.apart() ? tally_.within(mesh_.shard()) : result.totals;
  if (own.tokens > 0) run_optimizer(step, own);
  result.replica_bytes = link_.end_update(step.number, own.tokens);
}

void Solver::run_optimizer(const UpdatePlan& step, const Totals& totals) {
  const double norm = std::sqrt(totals.squared_norm) * per_token(totals, step);
  const double scale = per_token(totals, step) * clip_factor(norm, setup_.options.clip_norm);
  optimizer_.step({step.number, step.learning_rate, scale}, guard_.step_checksums());
}

Solver::Solver(const SolverSetup& setup, const Mesh& mesh, const Backend& backend, Arena& arena)
    : SolverBuffers(setup, mesh.layout(), mesh.rank(), backend, arena),
      setup_(setup),
      mesh_(mesh),
      device_(*backend.device),
      state_device_(backend.state_device()),
      link_(setup.options.link, {link_buffers_, sharded_, gradients_, optimizer_, guard_}, mesh, backend) {}

void Solver::reset_optimizer() {
  link_.reset();
  optimizer_.reset();
}

void Solver::seal_state(int64_t updates) {
  guard_.set_update(updates);
  guard_.seal_model();
  link_.seal();
}

RunState Solver::state() {
  RunState state{{sharded_.weights.master()}, &state_device_, link_.state()};
  for (const ShardedOptimizer::Array& array : optimizer_.state()) state.arrays.push_back(array.values);
  return state;
}

// With no term in fixed point, the count of faults is free to take the gradient's checksum.
uint64_t Solver::checksum_of(const MicroBatch& batch, const UpdatePlan& step) {
  tally_.clear();
  GradientChecksum gradients(tally_.faults(), gradients_, device_);
  device_.expect_collectives(false);  // so that groups of any size round alike
  sharded_.model.forward(batch, Mode::train, sharded_.weights);
  sharded_.model.backward(criterion_of(step), sharded_.weights, gradients);
  device_.expect_collectives(true);
  const Tally::OwnSums sums = tally_.own_sums();
  sharded_.model.recycle_batches();
  return keyed_random(sums.losses, sums.faults);
}

Criterion Solver::criterion_of(const UpdatePlan& step) {
  return {.sums = tally_.loss_sums(),
          .label_smoothing = static_cast<float>(setup_.options.label_smoothing),
          .gradient_scale = static_cast<float>(step.loss_scale),
          .z_loss = static_cast<float>(setup_.options.z_loss),
          .experts = tally_.expert_sums()};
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

// With local updates it matters which replica gets a sample, so each micro-batch keeps its own.
std::optional<BatchPlace> Solver::place(const Update& update, int rank, int64_t round) const {
  std::optional<BatchPlace> found = update.place(mesh_.layout(), rank, round);
  if (found && setup_.options.link.local_updates == 0) found->update = update.batches;
  return found;
}

const MicroBatch& Solver::take_batch(const UpdatePlan& step, int64_t round, BatchFeed& feed) {
  const int rank = mesh_.rank();
  const std::optional<BatchPlace> next = place(step.update, rank, round + 1);
  const ContextGroup group = sharded_.model.context_group();
  const MicroBatch& batch =
      group.agreed(feed.take(place(step.update, rank, round), next ? next : place(step.following, rank, 0)));
  tally_.count(batch, group);
  return batch;
}

}  // namespace weft
