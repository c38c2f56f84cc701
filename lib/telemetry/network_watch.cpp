#include "telemetry/network_watch.hpp"

#include "comm/nccl_collectives.hpp"
#include "comm/reach.hpp"
#include "core/activity.hpp"
#include "core/log.hpp"
#include "core/text.hpp"

namespace weft {
namespace {

using Op = Communicator::Op;

constexpr int64_t kWindowUpdates = 4;
constexpr double kTolerableShare = 0.2;

}  // namespace

NetworkWatch::NetworkWatch(const TrainOptions& options, const Mesh& mesh)
    : options_(options),
      mesh_(mesh),
      groups_span_nodes_(groups_span_nodes(mesh)),
      watching_(mesh.world().node_count() > 1) {}

// A GPU keeps computing while its host waits, so with GPUs the host's wait does not measure the network.
double NetworkWatch::network_wait(double seconds_waiting, const Collectives& collectives) {
  if (const std::optional<double> stalled = seconds_stalled_on_network(collectives)) {
    return *stalled - std::exchange(seconds_stalled_, *stalled);
  }
  const auto phases = activity::seconds_by_phase();
  double in_group = 0;
  for (const Phase phase : {Phase::gather, Phase::reduce_scatter, Phase::exchange})
    in_group += phases.at(static_cast<size_t>(phase));
  const double lately = in_group - std::exchange(seconds_in_group_, in_group);
  return std::max(0.0, seconds_waiting - (groups_span_nodes_ ? 0 : lately));
}

void NetworkWatch::update(double seconds, double seconds_waiting, const Collectives& collectives, int64_t period) {
  if (!watching_) return;
  const double waited = network_wait(seconds_waiting, collectives);
  if (updates_++ == 0) return;  // it makes the connections
  recent_.insert(recent_.end(), {seconds, waited});
  if (updates_ % kWindowUpdates != 0) return;

  mesh_.world().all().all_reduce(std::span(recent_), Op::min);
  for (size_t i = 0; i < recent_.size(); i += 2) {
    seconds_ += recent_[i];
    waited_ += recent_[i + 1];
  }
  recent_.clear();
  if (updates_ <= period || waited_ <= kTolerableShare * seconds_) return;
  watching_ = false;
  log::warn("waiting for the network takes {:.0f}% of the time. These would help: {}. `weft check` measures the links.",
            100 * waited_ / seconds_, cures(period));
}

std::string NetworkWatch::cures(int64_t period) const {
  const LinkOptions& link = options_.solver.link;
  std::vector<std::string> flags;
  if (groups_span_nodes_) {
    flags.emplace_back("--shard-size node, if the model fits one node");
  } else if (mesh_.layout().groups() > mesh_.world().node_count()) {
    flags.emplace_back("--shard-size node, which sends one gradient from each node");
  }
  if (mesh_.layout().groups() == 1) {
    if (options_.solver.keep_gathered == false) flags.emplace_back("leaving out --reshard-after-forward");
    if (!options_.solver.reproducible && options_.solver.reduce_precision == DType::f32)
      flags.emplace_back("--reduce-precision bf16");
    flags.emplace_back("a larger --batch-size or --max-tokens");
    return join(flags, "; ");
  }
  if (options_.solver.reproducible) flags.emplace_back("leaving out --reproducible, which refuses the next two");
  if (link.wire_format != WireFormat::int8) flags.emplace_back("--wire-format int8");
  if (link.local_updates == 0) {
    flags.emplace_back("--local-updates 32");
  } else {
    flags.emplace_back(period < link.local_updates ? "a smaller --local-updates-after" : "a larger --local-updates");
  }
  flags.emplace_back("more work in an update, by --batches-per-update");
  return join(flags, "; ");
}

}  // namespace weft
