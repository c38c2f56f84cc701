#pragma once

#include "check/run_shapes.hpp"
#include "kernels/samples.hpp"

namespace weft {

// One collective with buffers of its own, which is started as training starts it.
class CollectiveTrial {
 public:
  // `size` is that of a whole unit, or of a segment that `ranks` replicas sum. The values begin as zeros.
  CollectiveTrial(const CollectiveKind& kind, Device& device, int64_t size, int ranks);

  // Gives this rank whole numbers, so small that every sum is exact in any order, if they were of the type `exact_in`.
  void fill(int rank, DType exact_in);

  // Collective. `member` is this rank's place in its group, or between replicas the index of its team.
  Ticket start(Collectives& collectives, int member);

  // Collective. An all-to-all along an axis of the mesh, and the wait for it.
  void run_through(TokenExchange& exchange);

  // After the wait. The values, and then what a coded sum leaves as error feedback.
  std::vector<double> result();

 private:
  void upload(Tensor to, const std::vector<float>& values);

  CollectiveKind kind_;
  Samples samples_;
  int ranks_;
  Tensor whole_;
  Tensor result_;
  Tensor old_error_;
  WireCoding coding_;
};

}  // namespace weft
