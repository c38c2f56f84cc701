#include "kernels/attention_choice.hpp"
#include "kernels/copy_lane.hpp"
#include "kernels/gpu.hpp"
#include "kernels/gpu_sizes.hpp"

namespace weft {

bool lacks_cudnn() {
  return false;
}

GpuProbe probe_gpus() {
  return {.why_none =
              "this build of Weft has no CUDA back end. With the CUDA toolkit and NCCL installed, run `cmake --preset "
              "release` and build it again."};
}

std::unique_ptr<Device> open_cuda_device(const CudaOptions& /*options*/) {
  throw InputError("{}", probe_gpus().why_none);
}

std::string identity_of(const Device& /*gpu*/) {
  throw InputError("{}", probe_gpus().why_none);
}

std::unique_ptr<CopyLane> open_copy_lane(Device& /*gpu*/) {
  throw InputError("{}", probe_gpus().why_none);
}

GpuKind kind_of(const Device& /*gpu*/) {
  throw InputError("{}", probe_gpus().why_none);
}

}  // namespace weft
