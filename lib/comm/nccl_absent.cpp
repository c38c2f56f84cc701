#include "comm/nccl_collectives.hpp"
#include "kernels/gpu.hpp"

namespace weft {

std::unique_ptr<Collectives> open_nccl_collectives(const Mesh& /*mesh*/, Device& /*device*/) {
  throw InputError("{}", probe_gpus().why_none);
}

}  // namespace weft
