#include "kernels/cuda/check.hpp"

#include "core/error.hpp"

namespace weft {
namespace {

const char* advice(cudaError_t status) {
  switch (status) {
    case cudaErrorNoKernelImageForDevice:
    case cudaErrorUnsupportedPtxVersion:
      return " This build has no code for this GPU. Build Weft on a machine that has one, or name its architecture in "
             "CMAKE_CUDA_ARCHITECTURES.";
    case cudaErrorDevicesUnavailable:
      return " Another process may hold the GPU in exclusive mode: see nvidia-smi.";
    case cudaErrorMemoryAllocation:
      return " Another process may be using the GPU: see nvidia-smi.";
    case cudaErrorECCUncorrectable:
    case cudaErrorNvlinkUncorrectable:
      return " The hardware is faulty. Leave this node out, and tell its administrator.";
    case cudaErrorIllegalAddress:
    case cudaErrorMisalignedAddress:
    case cudaErrorLaunchFailure:
      return " An earlier kernel may be at fault. CUDA_LAUNCH_BLOCKING=1 or compute-sanitizer will find it.";
    default:
      return "";
  }
}

}  // namespace

void check_cuda(cudaError_t status, const char* what) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // or the next launch would report it again
  throw Error("{} failed: {} ({}).{}", what, cudaGetErrorString(status), cudaGetErrorName(status), advice(status));
}

bool check_ready(cudaError_t status, const char* what) {
  if (status == cudaErrorNotReady) {
    cudaGetLastError();
    return false;
  }
  check_cuda(status, what);
  return true;
}

}  // namespace weft
