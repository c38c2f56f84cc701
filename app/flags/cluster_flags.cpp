#include "app/flags/cluster_flags.hpp"

#include <cmath>

#include "core/text.hpp"

namespace weft {
namespace {

constexpr int64_t kMostRanks = 1 << 17;

// "32", "32GB", "32G" and "32GiB" are the same, as on a card's box. A bare number above a million is in bytes.
int64_t parse_memory(const std::string& text) {
  const size_t end = std::min(text.find_first_of("KMGTBkmgtb"), text.size());
  const double number = parse_real(std::string(trim(text.substr(0, end))), {1e-6, 1e18});
  std::string unit = text.substr(end);
  std::ranges::transform(unit, unit.begin(), [](unsigned char letter) { return std::toupper(letter); });
  if (unit.empty()) unit = number > 1e6 ? "B" : "G";
  const size_t power = std::string_view("BKMGT").find(unit.front());
  const std::string rest = unit.substr(1);
  const double bytes = number * std::pow(1024.0, static_cast<double>(power));
  const bool is_unit = rest.empty() || (power > 0 && (rest == "B" || rest == "IB"));
  if (!is_unit || bytes < 1 << 20 || bytes > 0x1p50) {
    throw InputError("is not an amount of memory from 1M to 1024T. Write it like 32G or 1.5T.");
  }
  return std::llround(bytes);
}

void add_memory(Flags& flags, const std::string& name, int64_t& target, const std::string& help) {
  flags.add_custom(
      name, [&target](const std::string& text) { target = parse_memory(text); },
      [&target] { return target > 0 ? format_bytes(target) : ""; }, help);
}

}  // namespace

void ClusterFlags::declare(Flags& flags) {
  std::vector<std::string> cards(known_cards().size());
  std::ranges::transform(known_cards(), cards.begin(), &Card::name);
  flags.add("nodes", nodes_, "The nodes to plan for. By default those that this command was started on.",
            {1, kMostRanks});
  flags.add("ranks-per-node", ranks_per_node_,
            "Ranks on each node, which is its number of GPUs. By default as this command was started.", {1, 1024});
  flags.add_one_of("gpu", speeds_.gpu, cards, "A kind of GPU, for its speed and its usual memory.");
  add_memory(flags, "device-memory", device_memory_,
             "The memory of each GPU, like 32G. With --device cpu, that of each rank.");
  add_memory(flags, "host-memory", host_memory_, "The memory of each node, like 512G.");
  flags.add("link-gbps", speeds_.link_gbps, "A node's network, in Gbit/s each way.", {1e-6, 1e6});
  flags.add("node-link-gbps", speeds_.node_link_gbps,
            "A rank's link inside its node, in Gbit/s each way. By default its GPU's NVLink, or 40.", {1e-6, 1e6});
  flags.add("device-tflops", speeds_.device_tflops, "A rank's peak TFLOP/s. By default that of its GPU or CPU.",
            {1e-6, 1e6});
  flags.add("utilization", speeds_.utilization,
            "The share of a rank's peak to expect (MFU). By default 0.4 on GPUs and 0.7 on CPUs.", {1e-3, 1});
}

void ClusterFlags::check(Flags& flags, const BackendOptions& backend) const {
  if (nodes_.value_or(1) * ranks_per_node_.value_or(1) > kMostRanks) {
    throw InputError("--nodes and --ranks-per-node make more than {} ranks. Lower one.", format_count(kMostRanks));
  }
  if (backend.device == "cpu" && !speeds_.gpu.empty())
    throw InputError("--gpu cannot go with --device cpu. Give only one.");
  if (backend.dtype == DType::bf16 && card_named(speeds_.gpu).capability < 80) {
    throw InputError("--bf16 needs an A100 or newer, and --gpu is {}. Use --fp16 instead.", speeds_.gpu);
  }
  flags.note_unless(backend.device != "cpu" || host_memory_ == 0, {"device-memory"}, "on CPUs beside --host-memory");
}

Cluster ClusterFlags::cluster(const World& world, const BackendOptions& backend) const {
  const bool elsewhere = backend.device != "cpu" && (!speeds_.gpu.empty() || device_memory_ > 0);
  BackendOptions here = backend;
  if (elsewhere) here.device = "cpu";
  Cluster cluster;
  try {
    cluster = survey(world, here);
  } catch (const SharedError& error) {
    throw SharedError(
        fmt::format("{} To plan for GPUs that are not here, give --gpu or --device-memory.", error.what()),
        error.bad_input());
  }
  if (elsewhere) {
    cluster.gpu = card_named(speeds_.gpu).kind();
    if (device_memory_ > 0) cluster.gpu->memory_bytes = device_memory_;
  }
  if (nodes_) cluster.nodes.assign(*nodes_, Cluster::Node(cluster.nodes.front()));
  if (ranks_per_node_ && backend.threads == 0) {
    cluster.threads = std::max(1, cluster.threads * world.node().size() / static_cast<int>(*ranks_per_node_));
  }
  for (Cluster::Node& node : cluster.nodes) {
    node.ranks = static_cast<int>(ranks_per_node_.value_or(node.ranks));
    if (elsewhere) node.memory_bytes = 0;
    if (!elsewhere && device_memory_ > 0) node.memory_bytes = node.ranks * device_memory_;
    if (host_memory_ > 0) node.memory_bytes = host_memory_;
  }
  return cluster;
}

}  // namespace weft
