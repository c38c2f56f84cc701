#include "kernels/gpu_sizes.hpp"

#include "kernels/attention_choice.hpp"
#include "kernels/byte_units.hpp"
#include "kernels/cpu/cpu_device.hpp"

namespace weft {
namespace {

using byte_units::kGiB, byte_units::kMiB;

// A matmul may pass through fp32, and the backward pass of attention keeps four floats for each query and head.
int64_t own_scratch_bytes(const Workload& workload) {
  return size_of(DType::f32) * workload.tokens *
         std::max({3 * workload.width, workload.ffn_width, 4 * workload.heads * workload.context_parts});
}

// Nothing runs on it, so any device's ops will do.
class DescribedGpu final : public cpu::CpuDevice {
 public:
  explicit DescribedGpu(const GpuKind& gpu)
      : CpuDevice(1), gpu_(gpu), description_{.kind = "cuda", .is_host = false, .logits_bytes = gpu.logits_bytes()} {}

  const DeviceInfo& info() const override { return description_; }
  double peak_flops(DType /*dtype*/) const override { return 0; }

  int64_t scratch_bytes(const Workload& workload) const override {
    return gpu_.matmul_workspace_bytes() + gpu_partial_sums_bytes(workload) +
           gpu_op_scratch_bytes(workload, cudnn_scratch_bytes(workload, gpu_));
  }

 private:
  GpuKind gpu_;
  DeviceInfo description_;
};

}  // namespace

int64_t GpuKind::usable_bytes() const {
  return memory_bytes - std::min(kGiB + memory_bytes / 64, memory_bytes / 8);
}

int64_t GpuKind::logits_bytes() const {
  return std::min(memory_bytes / 32, kGiB);
}

// As NVIDIA recommends.
int64_t GpuKind::matmul_workspace_bytes() const {
  return (capability >= 90 ? 32 : 4) * kMiB;
}

// There are up to two parts for each multiprocessor. Each of three sublayers has three sums as wide as the stream, and
// four more matmuls have a bias, whose parts are cut into tiles.
int64_t gpu_partial_sums_bytes(const Workload& workload) {
  constexpr int64_t kColumnsPerTile = 256;
  const int64_t parts = std::min(2 * kMostMultiprocessors, workload.tokens);
  const int64_t bias = parts * kColumnsPerTile + std::max(3 * workload.width, workload.ffn_width);
  return size_of(DType::f32) * (9 * parts * workload.width + 4 * bias);
}

int64_t gpu_op_scratch_bytes(const Workload& workload, int64_t cudnn_bytes) {
  return std::max(own_scratch_bytes(workload), cudnn_bytes);
}

std::unique_ptr<Device> describe_gpu(const GpuKind& gpu) {
  return std::make_unique<DescribedGpu>(gpu);
}

}  // namespace weft
