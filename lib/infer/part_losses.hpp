#pragma once

#include <span>
#include <vector>

#include "kernels/arena.hpp"
#include "model/layers/head.hpp"

namespace weft {

// The loss of each part of a micro-batch, where a Tally has only that of the whole.
class PartLosses {
 public:
  enum class Part { sequence, token };  // only tokens that count in the loss

  PartLosses(Part part, const BatchLimits& limits, Device& device, Arena& arena);

  // For the criterion of this micro-batch. Valid until the next call.
  LossParts begin(const MicroBatch& batch);

  // In nats. Waits for the device. Collective for a group that shares the micro-batch, of which only the first member
  // gets them.
  std::vector<double> read(ContextGroup group = {}) const;

 private:
  Part part_;
  Device& device_;
  Tensor sums_;  // a row for each part
  Tensor on_host_;
  std::vector<int64_t> ends_;
};

}  // namespace weft
