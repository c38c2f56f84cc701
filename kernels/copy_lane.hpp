#pragma once

#include <memory>

#include "kernels/device.hpp"

namespace weft {

// Copies between flat tensors in pinned memory and on a GPU. Each starts after all device work queued so far, and runs
// beside what is queued later; its tensors must be left alone until wait(). A lane's copies run in order, and are
// numbered from 1. Number 0 stands for none.
class CopyLane {
 public:
  virtual ~CopyLane() = default;

  virtual int64_t upload(Tensor to, ConstTensor pinned) = 0;
  virtual int64_t download(Tensor pinned, ConstTensor from) = 0;

  // Device work queued after this call follows that copy. The host does not wait.
  virtual void wait(int64_t copy) = 0;
};

// For a device from open_cuda_device(), which must outlive the result (target weft_cuda).
std::unique_ptr<CopyLane> open_copy_lane(Device& gpu);

}  // namespace weft
