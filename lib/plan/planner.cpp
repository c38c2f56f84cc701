#include "plan/planner.hpp"

#include <limits>
#include <map>
#include <numeric>

#include "comm/reach.hpp"
#include "core/log.hpp"
#include "core/text.hpp"
#include "plan/checkpoint_index.hpp"
#include "plan/context_sizes.hpp"
#include "plan/expert_parallel.hpp"

namespace weft {
namespace {

// An assumption: what the CUDA runtime and NVIDIA's libraries add to a process.
constexpr int64_t kGpuLibraryBytes = int64_t{1} << 30;

// Sizes are 64-bit, and a micro-batch numbers its tokens in 32 bits. These bounds are loose, and in floating point.
void check_countable(const RunShape& run, const Layout& layout) {
  double parameters = 0;
  double per_token = 0;
  for (const StackSpec& side : {run.model.decoder, run.model.encoder.value_or(StackSpec{})}) {
    auto columns = static_cast<double>(2 * side.vocabulary.size + side.max_positions);
    for (const BlockSpec& block : side.blocks) {
      const int64_t mlps = std::max<int64_t>(block.experts.count, 1);
      columns +=
          static_cast<double>(8 * std::max(side.width, block.attention.query_width()) + 3 * mlps * block.mlp.width);
    }
    parameters += columns * static_cast<double>(std::max({side.width, side.embedding.width, run.model.head.width}));
    per_token += columns;
  }
  if (run.limits.tokens > std::numeric_limits<int32_t>::max()) {
    throw InputError(
        "a micro-batch would have {} tokens, and the limit is 2^31 - 1. Lower --batch-size or --max-tokens.",
        format_count(run.limits.tokens));
  }
  if (32 * parameters * layout.groups() > 0x1p63 || 16 * per_token * static_cast<double>(run.limits.tokens) > 0x1p53) {
    throw InputError(
        "this run needs far more memory than any cluster has, at any --shard-size. Check the model's "
        "sizes and those of its micro-batches.");
  }
}

}  // namespace

Names<UnitSize> unit_size_names() {
  return {{{"block", UnitSize::block}, {"sublayer", UnitSize::sublayer}, {"matrix", UnitSize::matrix}}};
}

Names<Recompute> recompute_names() {
  return {{{"none", Recompute::none}, {"cheap", Recompute::cheap}, {"blocks", Recompute::blocks}}};
}

Names<bool> reduction_names() {
  return {{{"micro-batch", false}, {"update", true}}};
}

bool reduces_repeatedly(const RunShape& run, const Layout& layout) {
  return layout.groups() < layout.ranks() && run.batches(layout.ranks()) > layout.context_groups();
}

std::string traffic_text(const RunShape& run, const Footprint& footprint) {
  if (footprint.layout.groups() == footprint.layout.ranks()) return "";
  const bool once = footprint.reduces_once || !reduces_repeatedly(run, footprint.layout);
  const int parts = run.options.solver.expert_parallel;
  const int64_t experts = run.model.decoder.experts();
  const std::string dealt = parts > 1 ? fmt::format("; a rank computes with {} of the {} experts, and tokens travel",
                                                    experts / parts, experts)
                                      : "";
  return fmt::format("weights are gathered {}, and gradients are reduced {} in {}{}",
                     footprint.keeps_gathered ? "once in an update" : "for each pass",
                     once ? "once in an update" : "for each micro-batch", name_of(run.options.solver.reduce_precision),
                     dealt);
}

Planner::Planner(Cluster cluster)
    : cluster_(std::move(cluster)), backends_(std::make_shared<std::array<Backend, 2>>()) {
  for (Backend& backend : *backends_) {
    backend.device = cluster_.gpu ? describe_gpu(*cluster_.gpu) : open_cpu_device(cluster_.threads);
  }
  if (cluster_.gpu) backends_->back().host = open_cpu_device(1);
}

Planner Planner::on_nodes(int64_t count) const {
  Planner planner = *this;
  planner.cluster_.nodes.assign(count, cluster_.nodes.front());
  return planner;
}

std::vector<std::string> Planner::shard_sizes(const RunShape& run) const {
  const std::vector<int> sizes = cluster_.node_sizes();
  const int common = std::reduce(sizes.begin(), sizes.end(), 0, std::gcd<int, int>);
  std::vector<std::string> names;
  for (int size = 1; size <= common; ++size) {
    if (common % size == 0) names.push_back(std::to_string(size));
  }
  if (std::ranges::count(sizes, common) != std::ssize(sizes)) {
    names.insert(names.end(), {"node", "world"});
  } else {
    for (int nodes = 2; nodes <= std::ssize(sizes); ++nodes) {
      if (std::ssize(sizes) % nodes == 0) names.push_back(std::to_string(nodes * common));
    }
  }
  std::erase_if(names, [&](const std::string& name) {
    const auto is_cut = [&](int size) {
      return size % std::lcm(run.options.context_parallel, run.options.solver.expert_parallel) != 0;
    };
    return std::ranges::any_of(Layout::parse(name, sizes).group_sizes(), is_cut);
  });
  if (names.empty()) names.emplace_back("world");
  return names;
}

Footprint Planner::plan(const RunShape& run, const std::string& shard_size) const {
  return shard_size == "auto" ? smallest_that_fits(run) : with_least_traffic(run, with_largest_units(run, shard_size));
}

// For each byte of memory, the weights save more traffic than the gradients. CPUs on one node spend too little time on
// either to give up their memory, which other programs may want.
Footprint Planner::with_least_traffic(RunShape run, Footprint footprint) const {
  const Layout layout = footprint.layout;
  const bool moves_weights = layout.groups() < layout.ranks() || run.options.backend.cpu_offload;
  if (cluster_.gpu ? !moves_weights : !groups_span_nodes(layout, cluster_.node_sizes())) return footprint;
  const auto has_room = [&](const Footprint& each) {  // where they would be kept
    return cluster_.gpu ? leaves_a_tenth(each.rank.peak(), each.gpu_room) : each.leaves_room;
  };
  const auto take_if_room = [&](std::optional<bool>& setting) {
    if (setting || !has_room(footprint)) return;
    setting = true;
    Footprint larger = count(run, footprint.shard_size, footprint.unit_size);
    setting = has_room(larger) && larger.saves_in_background == footprint.saves_in_background;
    if (*setting) footprint = std::move(larger);
  };
  SolverOptions& solver = run.options.solver;
  take_if_room(solver.keep_gathered);
  if (!solver.reproducible && reduces_repeatedly(run, layout)) take_if_room(solver.reduce_once);
  return footprint;
}

// On GPUs, smaller units do nothing for the host's memory.
Footprint Planner::with_largest_units(const RunShape& run, const std::string& shard_size) const {
  if (run.options.unit_size) return count(run, shard_size, *run.options.unit_size);
  std::optional<Footprint> least;
  for (const UnitSize unit_size : {UnitSize::block, UnitSize::sublayer, UnitSize::matrix}) {
    Footprint footprint = count(run, shard_size, unit_size);
    if (cluster_.gpu ? footprint.fits_device : footprint.fits_host) return footprint;
    if (!least || footprint.rank.peak() < least->rank.peak()) least = std::move(footprint);
  }
  return *least;
}

bool Planner::may_overfill_hosts(const RunShape& run, const Layout& layout) const {
  return cluster_.nodes.front().memory_bytes == 0 && run.options.backend.cpu_offload &&
         layout.groups() > std::ssize(cluster_.nodes);
}

Footprint Planner::smallest_that_fits(const RunShape& run) const {
  const auto falls_short = [&](const std::string& shard_size) {
    const Footprint footprint = with_largest_units(run, shard_size);
    return !footprint.fits() || may_overfill_hosts(run, footprint.layout);
  };
  // Memory falls with the shard size, except that groups of one rank need no buffers for whole units.
  const std::vector<std::string> sizes = shard_sizes(run);
  if (sizes.size() == 1 || !falls_short(sizes.front())) return plan(run, sizes.front());
  return plan(run, *std::partition_point(sizes.begin() + 1, sizes.end() - 1, falls_short));
}

// All ranks in groups of one size take the same.
Footprint Planner::count(const RunShape& run, const std::string& shard_size, UnitSize unit_size) const {
  Footprint footprint{shard_size, Layout::parse(shard_size, cluster_.node_sizes(), run.options.context_parallel),
                      unit_size};
  const Layout& layout = footprint.layout;
  footprint.keeps_gathered = run.options.solver.keep_gathered == true;
  footprint.reduces_once = run.options.solver.reduce_once == true;
  check_countable(run, layout);
  check_context_size(run.model, layout);
  check_expert_parallel(run, layout);
  const SolverSetup setup =
      run.setup(unit_size, first_batches_per_update(run.options.data, layout.ranks()), layout.ranks());
  const Backend& backend = backends_->at(run.options.backend.cpu_offload ? 1 : 0);

  const int64_t program_bytes = cluster_.program_bytes + (cluster_.gpu ? kGpuLibraryBytes : 0);
  std::map<int, RankMemory> by_group_size;
  std::map<int, int64_t> copy_by_group_size;
  footprint.saves_in_background = run.options.may_save_in_background(0);
  for (int group = 0; group < layout.groups(); ++group) {
    if (by_group_size.contains(layout.group_sizes()[group])) continue;
    Arena counter;
    SolverBuffers buffers(setup, layout, static_cast<int>(layout.ranks_of(group).begin), backend, counter);
    if (!run.options.save.no_save) count_checkpoint_index(counter, buffers.model().model.table());
    by_group_size[layout.group_sizes()[group]] = RankMemory::of(counter, *backend.device, program_bytes);
    copy_by_group_size[layout.group_sizes()[group]] = footprint.saves_in_background ? buffers.state_bytes() : 0;
    footprint.muon[layout.group_sizes()[group]] = buffers.optimizer().muon_cost();
    const ShardedModel& sharded = buffers.model();
    if (cluster_.gpu && group == 0) {
      const int expert_parts = setup.use.expert_parts;
      const NcclTraffic traffic{
          .teams = sharded.slicing.teams(),
          .all_to_all_in_groups = setup.options.reproducible || setup.options.optimizer.is_muon() ||
                                  (expert_parts > 1 && std::ranges::max(layout.group_sizes()) > expert_parts),
          .coded_sums = setup.options.link.wire_format != WireFormat::fp32,
          .axes = {layout.context(), expert_axis(expert_parts)}};
      footprint.nccl_bytes =
          nccl_buffer_bytes(layout, cluster_.node_sizes(), traffic, cluster_.gpu->capability, cluster_.nccl);
      footprint.gpu_room = std::max<int64_t>(cluster_.gpu->usable_bytes() - footprint.nccl_bytes, 0);
    }
    footprint.parameters = sharded.model.parameter_count();
    footprint.trained_parameters = sharded.model.table().count();
    footprint.frozen_elements_visited = sharded.model.frozen_elements_visited();
    footprint.resident_elements = 0;
    for (int unit = 0; unit < sharded.slicing.resident_units(); ++unit)
      footprint.resident_elements += sharded.slicing.common_size(unit);
    footprint.block_elements = sharded.slicing.common_size() - footprint.resident_elements;
    footprint.block_elements_in_parts = 0;
    for (const Unit& unit : sharded.model.table().units())
      footprint.block_elements_in_parts += unit.parts > 1 ? unit.size : 0;
    footprint.frozen_elements_in_parts = sharded.model.frozen_elements_visited(true);
    footprint.replica_bytes = buffers.replica_bytes();
    footprint.exchanged_in_forward = sharded.model.exchanged_in_forward();
    footprint.exchanged_in_backward = sharded.model.exchanged_in_backward();
    footprint.workload = sharded.model.workload();
    const int64_t length = run.work.length_within(run.limits);
    footprint.flops_per_token = sharded.model.flops_per_token(length, run.work.scored_share);
    footprint.forward_flops_per_token = sharded.model.forward_flops_per_token(length, run.work.scored_share);
  }

  // Whether a run fits is decided without the copy, which it can do without.
  std::vector<std::pair<int64_t, int64_t>> by_node;  // the bytes without it, and its own
  int rank = 0;
  for (const Cluster::Node& node : cluster_.nodes) {
    auto& [needed, copies] = by_node.emplace_back();
    for (const int end = rank + node.ranks; rank < end; ++rank) {
      const int group_size = layout.group_sizes()[layout.group_of(rank)];
      needed += by_group_size.at(group_size).on_host();
      copies += copy_by_group_size.at(group_size);
    }
    footprint.copy_bytes = std::max(footprint.copy_bytes, copies);
    if (node.memory_bytes == 0) continue;
    footprint.fits_host &= needed <= usable_host_bytes(node.memory_bytes);
    footprint.leaves_room &= leaves_a_tenth(needed, node.memory_bytes);
    footprint.saves_in_background &= leaves_a_tenth(needed + copies, node.memory_bytes);
  }
  for (const auto& [needed, copies] : by_node)
    footprint.host_bytes = std::max(footprint.host_bytes, needed + (footprint.saves_in_background ? copies : 0));
  for (auto& [group_size, memory] : by_group_size) {
    if (footprint.saves_in_background)
      memory.host.at(static_cast<size_t>(Use::save_copy)) = copy_by_group_size[group_size];
    if (std::pair(memory.peak(), memory.on_host()) > std::pair(footprint.rank.peak(), footprint.rank.on_host()))
      footprint.rank = memory;
  }
  footprint.fits_device = !cluster_.gpu || footprint.rank.peak() <= footprint.gpu_room;
  footprint.leaves_room &= !cluster_.gpu || leaves_a_tenth(footprint.rank.peak(), footprint.gpu_room);
  return footprint;
}

Footprint choose_layout(const Planner& planner, const RunShape& run, const World& world) {
  Footprint plan;
  world.together([&] { plan = planner.plan(run); });
  if (plan.fits() && run.options.shard_size == "auto") {
    log::info("--shard-size auto takes {}, the smallest that fits", plan.shard_size);
    if (world.node_count() > 1 && plan.layout.groups() > world.node_count()) {
      log::info(
          "NOTE: that puts up to {} replicas on a node, and the network may carry as many gradients from it. "
          "--shard-size node sends one; `weft plan` compares their times.",
          std::ranges::max(planner.cluster().node_sizes()) / plan.layout.group_sizes().front());
    }
  }
  if (plan.fits() && !run.options.unit_size && plan.unit_size != UnitSize::block) {
    log::info("--unit-size auto takes {}, since whole blocks would not fit", unit_size_names().of(plan.unit_size));
  }
  return plan;
}

}  // namespace weft
