#pragma once

#include "kernels/copy_lane.hpp"
#include "kernels/cuda/runtime.hpp"

namespace weft {

// A stream of its own, whose marks are the copies' numbers.
class CopyStream final : public CopyLane {
 public:
  explicit CopyStream(CudaRuntime& gpu) : gpu_(gpu) {}

  int64_t upload(Tensor to, ConstTensor pinned) override { return copy(to, pinned, cudaMemcpyHostToDevice); }
  int64_t download(Tensor pinned, ConstTensor from) override { return copy(pinned, from, cudaMemcpyDeviceToHost); }
  void wait(int64_t copy) override { gpu_.compute().follow(timeline_, copy); }

  const Timeline& timeline() const { return timeline_; }

 private:
  int64_t copy(Tensor to, ConstTensor from, cudaMemcpyKind kind);

  CudaRuntime& gpu_;
  Timeline timeline_{Timeline::Priority::normal};
};

}  // namespace weft
