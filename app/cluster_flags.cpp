#include "app/cluster_flags.hpp"

#include <cmath>

#include "core/text.hpp"

namespace weft {
namespace {

constexpr int64_t kMostRanks = 1 << 17;

// The makers' ratings of the SXM cards: dense TFLOP/s, and GB/s. NVLink is each way.
struct Card {
  const char* name;
  int capability;
  int64_t gibibytes;
  double half_tflops;
  double single_tflops;
  double memory;
  double nvlink;
  double pcie;  // what a copy reaches, not the rating
};
constexpr std::array kCards{
    Card{"v100", 70, 32, 125, 15.7, 900, 150, 12}, Card{"a100", 80, 80, 312, 19.5, 2000, 300, 24},
    Card{"h100", 90, 80, 989, 67, 3350, 450, 48}, Card{"h200", 90, 140, 989, 67, 4800, 450, 48}};
constexpr const Card& kUsualCard = kCards[1];

const Card& card_named(const std::string& name) {
  const auto* card = std::ranges::find_if(kCards, [&](const Card& known) { return name == known.name; });
  return card != kCards.end() ? *card : kUsualCard;
}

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
  std::vector<std::string> cards(kCards.size());
  std::ranges::transform(kCards, cards.begin(), &Card::name);
  flags.add("nodes", nodes_, "By default those that this command was started on.", {1, kMostRanks});
  flags.add("ranks-per-node", ranks_per_node_, "Likewise. With GPUs, one for each.", {1, 1024});
  flags.add_one_of("gpu", gpu_, cards, "A kind of GPU, for its speed and its usual memory.");
  add_memory(flags, "device-memory", device_memory_, "Of each GPU, like 32G. With --device cpu, of each rank.");
  add_memory(flags, "host-memory", host_memory_, "Of each node, like 512G.");
  flags.add("link-gbps", link_gbps_, "A node's network, in Gbit/s each way.", {1e-6, 1e6});
  flags.add("node-link-gbps", node_link_gbps_, "The same for each rank inside a node.", {1e-6, 1e6});
  flags.add("device-tflops", device_tflops_, "A rank's peak TFLOP/s. By default --gpu's, an A100's or this CPU's.",
            {1e-6, 1e6});
  flags.add("utilization", utilization_, "The share of that peak to expect: 0.4 on GPUs and 0.7 on CPUs.", {1e-3, 1});
}

void ClusterFlags::check(Flags& flags, const BackendOptions& backend) const {
  if (nodes_.value_or(1) * ranks_per_node_.value_or(1) > kMostRanks) {
    throw InputError("--nodes and --ranks-per-node make more than {} ranks. Lower one.", format_count(kMostRanks));
  }
  if (backend.device == "cpu" && !gpu_.empty()) throw InputError("--gpu cannot go with --device cpu. Give only one.");
  if (backend.dtype == DType::bf16 && card_named(gpu_).capability < 80) {
    throw InputError("--bf16 needs an A100 or newer, and --gpu is {}. Use --fp16 instead.", gpu_);
  }
  flags.note_unless(backend.device != "cpu" || host_memory_ == 0, {"device-memory"}, "on CPUs beside --host-memory");
}

Cluster ClusterFlags::cluster(const World& world, const BackendOptions& backend) const {
  const bool elsewhere = backend.device != "cpu" && (!gpu_.empty() || device_memory_ > 0);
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
    const Card& card = card_named(gpu_);
    cluster.gpu = GpuKind{card.capability, device_memory_ > 0 ? device_memory_ : card.gibibytes << 30};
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

Rates ClusterFlags::rates(const Cluster& cluster, DType dtype) const {
  constexpr double kSharedMemoryGbps = 40;
  constexpr double kHostMemoryBytes = 100e9;
  const Card& card = card_named(gpu_);
  double peak = 1e12 * device_tflops_.value_or(dtype == DType::f32 ? card.single_tflops : card.half_tflops);
  if (!cluster.gpu && !device_tflops_) {
    const std::unique_ptr<Device> cpu = open_cpu_device(cluster.threads);
    peak = std::max(cpu->peak_flops(dtype), cpu->peak_flops(DType::f32));
  }
  return {.flops = peak * utilization(cluster),
          .network = link_gbps_ * 1e9 / 8,
          .inside_node = node_link_gbps_.value_or(cluster.gpu ? 8 * card.nvlink : kSharedMemoryGbps) * 1e9 / 8,
          .pcie = card.pcie * 1e9,
          .gpu_memory = card.memory * 1e9,
          .host_memory = kHostMemoryBytes};
}

}  // namespace weft
