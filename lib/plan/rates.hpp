#pragma once

#include <span>
#include <string>

#include "plan/cluster.hpp"

// The speeds that a forecast of time assumes. Those of GPUs and links are ratings, not measurements.
namespace weft {

// A kind of GPU, with its maker's ratings: dense TFLOP/s, and GB/s. Links are each way.
struct Card {
  const char* name;
  int capability;
  int64_t gibibytes;
  double half_tflops;
  double single_tflops;
  double memory;
  double nvlink;
  double host_link;
  double own_host_memory = 0;  // where each GPU comes with a CPU of its own

  GpuKind kind() const { return {capability, gibibytes << 30}; }
};
std::span<const Card> known_cards();

// An A100 if no card has that name.
const Card& card_named(const std::string& name);

// Links are in bytes per second, each way.
struct Rates {
  double flops = 0;          // that one rank sustains
  double share_of_peak = 0;  // that this is
  double network = 0;        // for each node
  double inside_node = 0;    // for each rank
  double pcie = 0;           // for each GPU
  double gpu_memory = 0;     // for each GPU
  double host_memory = 0;    // for each node
  double bf16_flops = 0;     // that one rank sustains in Muon's matmuls
};

// What a user has said of a cluster's speeds. Fields have the names of their flags.
struct Speeds {
  std::string gpu;  // by default the known card that is most like the cluster's
  double link_gbps = 100;
  std::optional<double> node_link_gbps;
  std::optional<double> device_tflops;
  std::optional<double> utilization;

  Rates rates(const Cluster& cluster, DType dtype) const;
};

}  // namespace weft
