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

  void add(const Traffic& other, double times) {
    inside += times * other.inside;
    between += times * other.between;
  }

  double seconds(const Cluster& cluster, const Rates& rates) const {
    return std::max(inside / cluster.ranks() / rates.inside_node,
                    between / static_cast<double>(cluster.nodes.size()) / rates.network);
  }
};

// The bytes of whole units that a group gathers in this many rounds. The few that stay gathered at each turn between
// the passes are counted too. Frozen weights never change, so those that stay gathered travel only at the start.
double gathered_bytes(const RunShape& run, const Footprint& footprint, int64_t rounds, bool only_in_parts = false) {
  const int64_t blocks = only_in_parts ? footprint.block_elements_in_parts : footprint.block_elements;
  const int64_t visited = only_in_parts ? footprint.frozen_elements_in_parts : footprint.frozen_elements_visited;
  const auto times = static_cast<double>(footprint.keeps_gathered ? 1 : 2 * rounds);
  const auto frozen = static_cast<double>(footprint.keeps_gathered ? 0 : rounds * visited);
  return static_cast<double>(size_of(run.options.backend.dtype)) *
         (frozen + static_cast<double>(only_in_parts ? 0 : footprint.resident_elements) +
          times * static_cast<double>(blocks));
}

// What a group sends to gather or reduce one byte of a unit in parts. A rank's part lies in the slices of a run of
// ranks.
Traffic traffic_of_parts(Range group, int parts, const std::vector<int>& node_of_rank) {
  const int64_t holders = group.size() / parts;
  Traffic slices;
  for (int64_t rank = group.begin; rank < group.end; ++rank) {
    const int64_t first = group.begin + (rank - group.begin) % parts * holders;
    const Range owners{first, first + holders};
    const auto node = std::ranges::equal_range(node_of_rank, node_of_rank[rank]);
    const int64_t near =
        owners.intersect({node.begin() - node_of_rank.begin(), node.end() - node_of_rank.begin()}).size();
    slices.inside += static_cast<double>(near - owners.intersect({rank, rank + 1}).size());
    slices.between += static_cast<double>(holders - near);
  }
  const auto count = static_cast<double>(group.size());
  return {slices.inside / count, slices.between / count};
}

// Each run of `size` neighbours exchanges `bytes`.
Traffic among_neighbours(int size, double bytes, const std::vector<int>& node_of_rank) {
  Traffic traffic;
  std::vector<int> members(size);
  for (int first = 0; bytes > 0 && first < std::ssize(node_of_rank); first += size) {
    std::iota(members.begin(), members.end(), first);
    traffic.add(bytes, members, node_of_rank, false);
  }
  return traffic;
}

// What is sent when all ranks' rows go to their experts once in every block, under an even load.
Traffic sent_to_experts(const RunShape& run, const std::vector<int>& node_of_rank) {
  const int parts = run.options.solver.expert_parallel;
  int64_t rows = 0;
  for (const BlockSpec& block : run.model.decoder.blocks) rows += block.experts.present() ? block.experts.active : 0;
  const auto per_token = static_cast<double>(rows * run.model.decoder.width * size_of(run.options.backend.dtype));
  const double tokens = static_cast<double>(run.batch_tokens) / run.options.context_parallel;
  return among_neighbours(parts, per_token * tokens * (parts - 1), node_of_rank);
}

// What the context groups send in a round in which each has a micro-batch.
Traffic exchanged_in_round(const RunShape& run, const Footprint& footprint, const std::vector<int>& node_of_rank) {
  const int64_t forward_passes = run.options.solver.recompute == Recompute::blocks ? 2 : 1;
  const int64_t elements = forward_passes * footprint.exchanged_in_forward + footprint.exchanged_in_backward;
  const double bytes =
      static_cast<double>(elements * size_of(run.options.backend.dtype)) * static_cast<double>(run.batch_tokens);
  return among_neighbours(footprint.layout.context().size, bytes, node_of_rank);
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
    const double gathered_parts = gathered_bytes(run, footprint, rounds, true);
    const auto reduced_parts =
        static_cast<double>(size_of(solver.reduce_precision) * footprint.block_elements_in_parts);
    const double reduced_whole = reduced - reduced_parts;
    shards.add((gathered - gathered_parts + reduced_whole * reductions) * others, mesh_ranks, node_of_rank,
               cluster.gpu.has_value());
    late.add(reduced_whole * others, mesh_ranks, node_of_rank, cluster.gpu.has_value());
    const Traffic parts = traffic_of_parts(layout.ranks_of(group), solver.expert_parallel, node_of_rank);
    shards.add(parts, gathered_parts + reduced_parts * reductions);
    late.add(parts, reduced_parts);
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
  // Rows go to their experts and back in each pass. The backward pass sends x too, behind its matmuls.
  Traffic exchanged = exchanged_in_round(run, footprint, node_of_rank);
  const Traffic to_experts = sent_to_experts(run, node_of_rank);
  exchanged.add(to_experts, 4);
  const double full_rounds = static_cast<double>(result.batches) / layout.context_groups();
  result.exchange_seconds = exchanged.seconds(cluster, rates) * static_cast<double>(update.rounds(layout, 0));
  exchanged.add(to_experts, 1);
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
