#include "comm/exchange.hpp"
#include "comm/nccl_collectives.hpp"
#include "kernels/gpu.hpp"

namespace weft {

std::unique_ptr<Collectives> open_nccl_collectives(const Mesh& /*mesh*/, Device& /*device*/) {
  throw InputError("{}", probe_gpus().why_none);
}

std::unique_ptr<PairExchange> open_nccl_exchange(const Communicator& /*pair*/, Device& /*device*/,
                                                 const std::string& /*name*/) {
  throw InputError("{}", probe_gpus().why_none);
}

std::optional<double> seconds_stalled_on_network(const Collectives& /*collectives*/) {
  return std::nullopt;
}

}  // namespace weft
