#include "kernels/cuda/copy_stream.hpp"

namespace weft {
namespace {

// Copies whose events are kept before the GPU is asked whether the oldest have finished.
constexpr int64_t kRememberedCopies = 64;

}  // namespace

int64_t CopyStream::copy(Tensor to, ConstTensor from, cudaMemcpyKind kind) {
  timeline_.reached(timeline_.marked() - kRememberedCopies);
  timeline_.follow(gpu_.compute(), gpu_.mark());
  check_cuda(cudaMemcpyAsync(to.data, from.data, to.bytes(), kind, timeline_.stream()), "a copy for --cpu-offload");
  return timeline_.mark();
}

std::unique_ptr<CopyLane> open_copy_lane(Device& gpu) {
  return std::make_unique<CopyStream>(dynamic_cast<CudaRuntime&>(gpu));
}

}  // namespace weft
