#include "plan/forecast.hpp"

#include <map>
#include <numeric>

#include "run/update.hpp"

namespace weft {
namespace {

// What the backward pass computes again, as a share of the forward pass's time.
double recomputed_share(Recompute recompute) {
  return recompute == Recompute::blocks ? 1 : (recompute == Recompute::cheap ? 0.05 : 0);
}

// For each parameter, Adam reads a gradient, reads and writes three values, and may write a copy in another type.
double adam_bytes(const TrainOptions& options) {
  const DType state = options.solver.state_precision;
  return static_cast<double>(7 * size_of(state) +
                             (options.backend.dtype != state ? size_of(options.backend.dtype) : 0));
}

struct Traffic {
  double inside = 0;
  double between = 0;

  // Bytes that these ranks exchange. NCCL's rings leave each node once; over MPI every rank sends to every other.
  void add(double bytes, const std::vector<int>& mesh_ranks, const std::vector<int>& node_of_rank, bool rings) {
    std::map<int, double> members;
    for (const int rank : mesh_ranks) ++members[node_of_rank[rank]];
    const auto all = static_cast<double>(mesh_ranks.size());
    double crossing = 0;
    for (const auto& [node, here] : members) {
      if (here < all) crossing += rings ? 1 / all : here * (all - here) / (all * (all - 1));
    }
    between += bytes * crossing;
    inside += bytes * (1 - crossing);
  }

  double seconds(const Cluster& cluster, const Rates& rates) const {
    return std::max(inside / cluster.ranks() / rates.inside_node,
                    between / static_cast<double>(cluster.nodes.size()) / rates.network);
  }
};

// The bytes of whole units that a group gathers in this many rounds. The few that stay gathered at each turn between
// the passes are counted too. Frozen weights never change, so those that stay gathered travel only at the start.
double gathered_bytes(const RunShape& run, const Footprint& footprint, int64_t rounds) {
  const auto times = static_cast<double>(footprint.keeps_gathered ? 1 : 2 * rounds);
  const auto frozen = static_cast<double>(footprint.keeps_gathered ? 0 : rounds * footprint.frozen_elements_visited);
  return static_cast<double>(size_of(run.options.backend.dtype)) *
         (frozen + static_cast<double>(footprint.resident_elements) +
          times * static_cast<double>(footprint.block_elements));
}

// What the context groups send in a round in which each has a micro-batch.
Traffic exchanged_in_round(const RunShape& run, const Footprint& footprint, const std::vector<int>& node_of_rank) {
  const int64_t forward_passes = run.options.solver.recompute == Recompute::blocks ? 2 : 1;
  const int64_t elements = forward_passes * footprint.exchanged_in_forward + footprint.exchanged_in_backward;
  const double bytes =
      static_cast<double>(elements * size_of(run.options.backend.dtype)) * static_cast<double>(run.batch_tokens);
  Traffic traffic;
  std::vector<int> members(footprint.layout.context().size);
  for (int first = 0; elements > 0 && first < footprint.layout.ranks(); first = members.back() + 1) {
    std::iota(members.begin(), members.end(), first);
    traffic.add(bytes, members, node_of_rank, false);
  }
  return traffic;
}

}  // namespace

Forecast forecast(const RunShape& run, const Footprint& footprint, const Cluster& cluster, const Rates& rates) {
  const Layout& layout = footprint.layout;
  const bool offloads = cluster.gpu && run.options.backend.cpu_offload;
  const auto elements = static_cast<double>(footprint.resident_elements + footprint.block_elements);
  Forecast result{.batches = run.batches(layout.ranks())};
  const Update update{.batches = {0, result.batches}};
  std::vector<int> node_of_rank;
  for (int node = 0; node < std::ssize(cluster.nodes); ++node) {
    node_of_rank.insert(node_of_rank.end(), cluster.nodes[node].ranks, node);
  }

  const SolverOptions& solver = run.options.solver;
  Traffic shards;
  Traffic late;        // the part of that which cannot start before the last backward pass
  Traffic directions;  // Muon's
  std::vector<int> first_ranks;
  for (int group = 0; group < layout.groups(); ++group) {
    std::vector<int> mesh_ranks(layout.group_sizes()[group]);
    std::iota(mesh_ranks.begin(), mesh_ranks.end(), static_cast<int>(layout.ranks_of(group).begin));
    first_ranks.push_back(mesh_ranks.front());
    const int64_t rounds = update.rounds(layout, group);
    const double gathered = gathered_bytes(run, footprint, rounds);
    const bool once = footprint.reduces_once && mesh_ranks.size() > 1;
    const auto reductions = static_cast<double>(once ? 1 : rounds);
    const double reduced = static_cast<double>(size_of(solver.reduce_precision)) * elements;
    const auto others = static_cast<double>(mesh_ranks.size() - 1);
    shards.add((gathered + reduced * reductions) * others, mesh_ranks, node_of_rank, cluster.gpu.has_value());
    late.add(reduced * others, mesh_ranks, node_of_rank, cluster.gpu.has_value());
    const MuonCost& muon = footprint.muon.at(layout.group_sizes()[group]);
    directions.add(muon.bytes, mesh_ranks, node_of_rank, false);
    Traffic busiest;  // as if every rank of the cluster sent as much
    busiest.add(muon.busiest_bytes * layout.ranks(), mesh_ranks, node_of_rank, false);
    const double over_pcie = offloads ? muon.offloaded_bytes / rates.pcie : 0;
    result.muon_seconds =
        std::max(result.muon_seconds, muon.flops / rates.bf16_flops + busiest.seconds(cluster, rates) + over_pcie);
    const double sum =
        elements * static_cast<double>(size_of(solver.reproducible ? DType::i64 : solver.state_precision));
    if (offloads) result.offloaded += gathered + sum * (2 * reductions - 1);
  }
  Traffic replicas;
  replicas.add(static_cast<double>(footprint.replica_bytes), first_ranks, node_of_rank, cluster.gpu.has_value());
  result.inside_nodes = shards.inside + replicas.inside;
  result.between_nodes = shards.between + replicas.between;

  const int64_t tokens =
      std::max(ceil_div(run.batch_tokens, layout.context().size), cluster.gpu ? kTokensToFillGpu : 0);
  const double forward = footprint.forward_flops_per_token * static_cast<double>(tokens) / rates.flops;
  const double backward_passes = footprint.flops_per_token / footprint.forward_flops_per_token - 1;
  const double backward = forward * (backward_passes + recomputed_share(solver.recompute));
  result.compute_seconds = (forward + backward) * static_cast<double>(update.rounds(layout, 0));
  result.shard_seconds = shards.seconds(cluster, rates);
  result.offload_seconds = result.offloaded / layout.ranks() / rates.pcie;
  result.replica_seconds = replicas.seconds(cluster, rates);
  const double memory_rate = cluster.gpu && !offloads ? rates.gpu_memory * layout.ranks()
                                                      : rates.host_memory * static_cast<double>(cluster.nodes.size());
  result.optimizer_seconds = adam_bytes(run.options) * elements * layout.groups() / memory_rate;
  const double hidden = solver.link.local_updates > 0 ? 0 : backward;
  const double exposed = std::max(0.0, late.seconds(cluster, rates) - backward);
  const Traffic exchanged = exchanged_in_round(run, footprint, node_of_rank);
  const double full_rounds = static_cast<double>(result.batches) / layout.context_groups();
  result.exchange_seconds = exchanged.seconds(cluster, rates) * static_cast<double>(update.rounds(layout, 0));
  result.inside_nodes += exchanged.inside * full_rounds;
  result.between_nodes += exchanged.between * full_rounds;
  const double overlapped = std::max({result.compute_seconds + result.exchange_seconds + exposed, result.shard_seconds,
                                      result.offload_seconds}) +
                            std::max(0.0, result.replica_seconds - hidden);
  const double on_links = Traffic{result.inside_nodes, result.between_nodes}.seconds(cluster, rates);
  result.seconds = std::max(overlapped, on_links) + result.optimizer_seconds + result.muon_seconds;
  result.inside_nodes += directions.inside;
  result.between_nodes += directions.between;
  return result;
}

// The weights and the optimizer's state, and the arrays of ReplicaLink::state().
int64_t checkpoint_bytes(const RunShape& run, const Footprint& footprint) {
  const LinkOptions& link = run.options.solver.link;
  const int64_t groups = footprint.layout.groups();
  const int64_t arrays = 1 + std::ssize(kOptimizerStateNames);
  int64_t replica_state = 0;
  if (groups > 1 && link.wire_format != WireFormat::fp32) replica_state += groups * size_of(DType::bf16);
  if (groups > 1 && link.local_updates > 0) replica_state += (arrays * groups + 2) * size_of(DType::f32);
  return arrays * size_of(DType::f32) * footprint.trained_parameters +
         replica_state * (footprint.resident_elements + footprint.block_elements);
}

}  // namespace weft
