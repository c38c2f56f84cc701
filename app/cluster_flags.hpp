#pragma once

#include "app/flags.hpp"
#include "train/forecast.hpp"

namespace weft {

// The flags with which a user describes a cluster. What they leave out is taken from the allocation at hand, unless
// they describe a GPU, which is taken to be in another machine.
class ClusterFlags {
 public:
  void declare(Flags& flags);
  void check(Flags& flags, const BackendOptions& backend) const;

  // Collective.
  Cluster cluster(const World& world, const BackendOptions& backend) const;

  Rates rates(const Cluster& cluster, DType dtype) const;
  double utilization(const Cluster& cluster) const { return utilization_.value_or(cluster.gpu ? 0.4 : 0.7); }

 private:
  std::optional<int64_t> nodes_;
  std::optional<int64_t> ranks_per_node_;
  std::string gpu_;
  int64_t device_memory_ = 0;
  int64_t host_memory_ = 0;
  double link_gbps_ = 100;
  std::optional<double> node_link_gbps_;
  std::optional<double> device_tflops_;
  std::optional<double> utilization_;
};

}  // namespace weft
