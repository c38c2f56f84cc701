#include "plan/rates.hpp"

#include <algorithm>
#include <array>

namespace weft {
namespace {

// The SXM or HGX form of each, and the GH200 with HBM3.
constexpr std::array kCards{
    Card{"v100", 70, 32, 125, 15.7, 900, 150, 16},       Card{"a100", 80, 80, 312, 19.5, 2000, 300, 32},
    Card{"h100", 90, 80, 989, 67, 3350, 450, 64},        Card{"h200", 90, 140, 989, 67, 4800, 450, 64},
    Card{"gh200", 90, 95, 989, 67, 4000, 450, 450, 384}, Card{"b200", 100, 179, 2250, 75, 8000, 900, 64}};
constexpr const Card& kUsualCard = kCards[1];

constexpr double kSharedMemoryGbps = 40;
constexpr double kHostMemoryBytes = 100e9;
constexpr double kShareOfHostRating = 0.75;  // that a copy, or Adam on the CPU, is taken to reach

const Card& card_like(const GpuKind& gpu) {
  const Card& nearest = *std::ranges::min_element(kCards, {}, [&](const Card& card) {
    return std::pair(card.capability != gpu.capability, std::abs(card.kind().memory_bytes - gpu.memory_bytes));
  });
  return nearest.capability == gpu.capability ? nearest : kUsualCard;
}

}  // namespace

std::span<const Card> known_cards() {
  return kCards;
}

const Card& card_named(const std::string& name) {
  const auto* card = std::ranges::find_if(kCards, [&](const Card& known) { return name == known.name; });
  return card != kCards.end() ? *card : kUsualCard;
}

Rates Speeds::rates(const Cluster& cluster, DType dtype) const {
  const Card& card = gpu.empty() && cluster.gpu ? card_like(*cluster.gpu) : card_named(gpu);
  double peak = 1e12 * device_tflops.value_or(dtype == DType::f32 ? card.single_tflops : card.half_tflops);
  double bf16_peak = 1e12 * device_tflops.value_or(card.capability >= 80 ? card.half_tflops : card.single_tflops);
  if (!cluster.gpu && !device_tflops) {
    const std::unique_ptr<Device> cpu = open_cpu_device(cluster.threads);
    peak = std::max(cpu->peak_flops(dtype), cpu->peak_flops(DType::f32));
    bf16_peak = std::max(cpu->peak_flops(DType::bf16), peak);
  }
  const double share = utilization.value_or(cluster.gpu ? 0.4 : 0.7);
  const double own_memory = kShareOfHostRating * card.own_host_memory * 1e9 * cluster.nodes.front().ranks;
  return {.flops = peak * share,
          .share_of_peak = share,
          .network = link_gbps * 1e9 / 8,
          .inside_node = node_link_gbps.value_or(cluster.gpu ? 8 * card.nvlink : kSharedMemoryGbps) * 1e9 / 8,
          .pcie = kShareOfHostRating * card.host_link * 1e9,
          .gpu_memory = card.memory * 1e9,
          .host_memory = own_memory > 0 ? own_memory : kHostMemoryBytes,
          .bf16_flops = bf16_peak * share};
}

}  // namespace weft
