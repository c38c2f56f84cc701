#pragma once

#include "comm/collectives.hpp"

namespace weft {

// For a device from open_cuda_device(), which must outlive the result. Collective. A job of one rank needs no NCCL.
std::unique_ptr<Collectives> open_nccl_collectives(const Mesh& mesh, Device& device);

}  // namespace weft
