#include "kernels/cuda/launch_shape.hpp"

#include "core/activity.hpp"
#include "core/numbers.hpp"
#include "kernels/cuda/check.hpp"

namespace weft {

bool prepare_launch(const void* kernel, const LaunchShape& shape) {
  if (shape.grid.x == 0 || shape.grid.y == 0 || shape.grid.z == 0) return false;
  activity::tick();
  // The default limit of 48 KiB counts static shared memory too, so even a small request may need this.
  if (shape.shared_bytes > 0) {
    check_cuda(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                    checked_cast<int>(shape.shared_bytes)),
               "reserving a kernel's shared memory");
  }
  return true;
}

}  // namespace weft
