#pragma once

#include <memory>

#include "comm/communicator.hpp"
#include "kernels/device.hpp"

namespace weft {

// Bare traffic between two ranks, for timing a link. Everything is collective over the pair.
class PairExchange {
 public:
  virtual ~PairExchange() = default;

  // Enough to hide the transport's latency.
  virtual int64_t largest_bytes() const = 0;

  // Each rank sends this much and receives as much, at once. Returns when both have finished.
  virtual void run(int64_t bytes) = 0;

  virtual void close() {}
};

// From host memory, in messages of the size that training sends.
std::unique_ptr<PairExchange> open_mpi_exchange(const Communicator& pair, bool between_nodes);

// From the memory of a device that open_cuda_device() made. `name` stands for the pair in errors.
std::unique_ptr<PairExchange> open_nccl_exchange(const Communicator& pair, Device& device, const std::string& name);

}  // namespace weft
