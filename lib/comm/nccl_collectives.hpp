#pragma once

#include <optional>

#include "comm/collectives.hpp"

namespace weft {

// For a device from open_cuda_device(), which must outlive the result. Collective. A job of one rank needs no NCCL.
std::unique_ptr<Collectives> open_nccl_collectives(const Mesh& mesh, Device& device);

// How long the compute stream has been seen to stand still for collectives that may cross the network. Absent if these
// are not NCCL's.
std::optional<double> seconds_stalled_on_network(const Collectives& collectives);

}  // namespace weft
