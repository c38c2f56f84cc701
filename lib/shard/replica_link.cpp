#include "shard/replica_link.hpp"

#include "core/activity.hpp"
#include "core/log.hpp"
#include "shard/offload.hpp"

namespace weft {
namespace {

// For the guard.
constexpr const char* kFeedback = "error feedback";
constexpr const char* kOwnWeights = "own weights";
constexpr const char* kMerged = "merged weights";
constexpr const char* kMomentum = "outer momentum";

}  // namespace

LinkBuffers::LinkBuffers(const LinkOptions& options, const Slicing& slicing, const Backend& backend, Arena& arena)
    : sum(slicing, options.wire_format, ReplicaSum::Place::device, backend, arena) {
  if (options.local_updates == 0 || slicing.groups() == 1) return;
  period = options.local_updates;
  if (backend.offloads()) host_sum.emplace(slicing, options.wire_format, ReplicaSum::Place::host, backend, arena);
  merged = take_state(arena, backend, Use::optimizer, DType::f32, slicing.local_size());
  momentum = take_state(arena, backend, Use::optimizer, DType::f32, slicing.local_size());
}

ReplicaLink::ReplicaLink(const LinkOptions& options, const Parts& parts, const Mesh& mesh, const Backend& backend)
    : options_(options), parts_(parts), mesh_(mesh), backend_(backend), device_(backend.state_device()) {
  if (mesh.layout().groups() == 1 && (options.local_updates > 0 || options.wire_format != WireFormat::fp32)) {
    log::info("--wire-format and --local-updates have no effect with one replica. See --shard-size.");
  }
}

void ReplicaLink::connect_hosts() {
  if (!parts_.buffers.host_sum) return;
  host_transport_ = open_mpi_collectives(mesh_);
  host_transport_->connect_replicas(parts_.model.slicing.teams());
}

bool ReplicaLink::is_local(int64_t number) const {
  return !parts_.buffers.merged.empty() && number > options_.synchronous_updates();
}

ReplicaSum& ReplicaLink::merge_sum() const {
  return parts_.buffers.host_sum ? *parts_.buffers.host_sum : parts_.buffers.sum;
}

void ReplicaLink::seal() {
  for (const ReplicaSum* sum : {&parts_.buffers.sum, &merge_sum()}) {
    const bool is_used = sum == (apart_ ? &merge_sum() : &parts_.buffers.sum);
    parts_.guard.seals_on(sum->device()).seal(kFeedback, is_used ? sum->error_feedback() : Tensor{});
  }
  Seals& seals = parts_.guard.seals_on(device_);
  seals.seal(kOwnWeights, own_weights_);
  seals.seal(kMerged, apart_ ? parts_.buffers.merged : Tensor{});
  seals.seal(kMomentum, apart_ ? parts_.buffers.momentum : Tensor{});
}

// The old feedback is checked once it has been used.
void ReplicaLink::commit(ReplicaSum& sum) {
  Seals& seals = parts_.guard.seals_on(sum.device());
  seals.check(kFeedback);
  sum.commit();
  seals.seal(kFeedback, sum.error_feedback());
}

const ReplicaSum* ReplicaLink::begin_update(int64_t number) {
  if (!own_weights_.empty()) {
    parts_.guard.check_weights();
    device_.copy(parts_.model.weights.master(), std::exchange(own_weights_, {}));
    parts_.model.weights.master_changed();
    parts_.guard.seal_weights();
    parts_.guard.seals_on(device_).expect_copy(StateGuard::kWeights, kOwnWeights);
    parts_.guard.seals_on(device_).seal(kOwnWeights, {});
  }
  if (!apart_ && is_local(number)) {
    log::info("from update {} the replicas train apart, and merge every {} updates", number, options_.local_updates);
    go_apart();
  }
  return apart_ ? nullptr : &parts_.buffers.sum;
}

int64_t ReplicaLink::end_update(int64_t number, int64_t group_tokens) {
  if (!apart_) {
    commit(parts_.buffers.sum);
    return parts_.buffers.sum.bytes(parts_.gradients.dtype_between_replicas());
  }
  tokens_ += group_tokens;
  if (number % options_.local_updates != 0) return 0;
  if (all_tokens() == 0) return 0;  // no token counted since the last merge, so no replica has moved
  merge();
  return merge_sum().bytes(DType::f32);
}

// The feedback so far was of gradients, and from now on is of changes to the weights.
void ReplicaLink::go_apart() {
  apart_ = true;
  tokens_ = 0;
  parts_.guard.seals_on(parts_.buffers.sum.device()).check(kFeedback);
  device_.copy(parts_.buffers.merged, parts_.model.weights.master());
  device_.zero(parts_.buffers.momentum);
  merge_sum().clear_error_feedback();
  seal();
  parts_.guard.seals_on(device_).expect_copy(kMerged, StateGuard::kWeights);
}

// Collective.
int64_t ReplicaLink::all_tokens() const {
  return mesh_.world().all().reduced(mesh_.shard().rank() == 0 ? tokens_ : 0, Communicator::Op::sum);
}

// Replaces the weights by the weighted mean over replicas of (merged - weights).
void ReplicaLink::sum_changes(int64_t all_tokens) {
  const activity::InPhase phase(Phase::all_reduce);
  const auto share = static_cast<float>(static_cast<double>(tokens_) / static_cast<double>(all_tokens));
  const Slicing& slicing = parts_.model.slicing;
  Collectives& transport = host_transport_ ? *host_transport_ : *backend_.collectives;
  Ticket last;
  for (int unit = 0; unit < slicing.units(); ++unit) {
    const Tensor slice = parts_.model.weights.master().flat(slicing.local(unit));
    device_.scale_add(slice, -share, parts_.buffers.merged.flat(slicing.local(unit)), share);
    last = merge_sum().start(transport, unit, slice, 1).or_else(last);
  }
  transport.wait(last);
}

void ReplicaLink::merge() {
  parts_.guard.verify(mesh_.world());
  sum_changes(all_tokens());
  commit(merge_sum());
  Seals& seals = parts_.guard.seals_on(device_);
  for (const char* name : {kMerged, kMomentum}) seals.check(name);  // again, since the sum may have taken long
  const Tensor weights = parts_.model.weights.master();
  const Tensor merged = parts_.buffers.merged;
  const Tensor momentum = parts_.buffers.momentum;
  const auto rate = static_cast<float>(options_.outer_lr);
  const auto decay = static_cast<float>(options_.outer_momentum);
  device_.scale_add(momentum, decay, weights, 1);
  device_.scale_add(weights, 1, momentum, decay);  // Nesterov's look ahead
  device_.scale_add(merged, 1, weights, -rate);
  device_.copy(weights, merged);
  parts_.model.weights.master_changed();
  parts_.guard.seal_weights();
  seals.seal(kMerged, merged);
  seals.seal(kMomentum, momentum);
  seals.expect_copy(StateGuard::kWeights, kMerged);
  tokens_ = 0;
  device_.synchronize();  // so that the wait counts in this update
}

void ReplicaLink::show_model() {
  if (!apart_ || !own_weights_.empty()) return;
  const Tensor weights = parts_.model.weights.master();
  own_weights_ = parts_.gradients.borrow();
  device_.copy(own_weights_, weights);
  parts_.guard.seals_on(device_).seal(kOwnWeights, own_weights_);
  parts_.guard.seals_on(device_).expect_copy(kOwnWeights, StateGuard::kWeights);
  parts_.guard.verify(mesh_.world());
  const int64_t tokens = all_tokens();
  if (tokens == 0) return;
  sum_changes(tokens);
  device_.scale_add(weights, -1, parts_.buffers.merged, 1);
  parts_.model.weights.master_changed();
  parts_.guard.seal_weights();
}

ReplicaState ReplicaLink::state() {
  ReplicaState state{.tokens = tokens_};
  const ReplicaSum& sum = apart_ ? merge_sum() : parts_.buffers.sum;
  if (!sum.error_feedback().empty()) {
    state.arrays.push_back({apart_ ? "merge_feedback" : "gradient_feedback", sum.error_feedback(), &sum.device()});
  }
  if (apart_) {
    state.arrays.push_back({"weights", own_weights_, &device_});
    for (const auto& [name, values] : parts_.optimizer.state()) state.arrays.push_back({name, values, &device_});
    state.arrays.push_back({"merged_weights", parts_.buffers.merged, &device_, true});
    state.arrays.push_back({"outer_momentum", parts_.buffers.momentum, &device_, true});
  }
  return state;
}

void ReplicaLink::reset() {
  apart_ = false;
  tokens_ = 0;
  own_weights_ = {};
  parts_.buffers.sum.clear_error_feedback();
}

void ReplicaLink::resume(bool was_apart, int64_t number, const std::function<bool(ReplicaState&)>& fill) {
  reset();
  apart_ = was_apart && is_local(number);
  if (apart_) own_weights_ = parts_.gradients.borrow();
  ReplicaState wanted = state();
  if (!fill(wanted)) return reset();
  tokens_ = wanted.tokens;
}

}  // namespace weft
