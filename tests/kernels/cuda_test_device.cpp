#include "kernels/gpu.hpp"
#include "test_device.hpp"

namespace weft::test {

// A GPU that is there but cannot be used is a failure, not a reason to skip.
TestDevice open_test_device() {
  const GpuProbe probe = probe_gpus();
  if (probe.unusable) throw Error("{}", probe.why_none);
  if (probe.gpus.empty()) return {nullptr, "needs a GPU: " + probe.why_none};
  return {open_cuda_device({})};
}

}  // namespace weft::test
