#pragma once

#include "shard/gradients.hpp"

namespace weft {

// Adds the checksum of one micro-batch's gradient to i64 sum[1, 1], and sends the gradient nowhere. Padding is zero and
// adds nothing, so the sum does not depend on the layout. It works in the buffers of `gradients`, whose sum is lost.
class GradientChecksum final : public GradientSink {
 public:
  GradientChecksum(Tensor sum, ShardedGradients& gradients, Ops& ops) : sum_(sum), gradients_(gradients), ops_(ops) {}

  UnitGradient open(int unit) override { return {gradients_.lend(unit), true}; }
  void submit(int unit) override { ops_.checksum(sum_, gradients_.lend(unit), 0); }

 private:
  Tensor sum_;
  ShardedGradients& gradients_;
  Ops& ops_;
};

}  // namespace weft
