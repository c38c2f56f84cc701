#include "kernels/cuda/cuda_device.hpp"

namespace weft {
namespace cuda {

CudaDevice::CudaDevice(const CudaOptions& options) : CudaRuntime(options), matmul_(*this), router_(properties()) {}

int64_t CudaDevice::op_scratch_bytes(const Workload& workload) const {
  constexpr int64_t kColumnsPerBlock = 256;
  const int64_t widest = std::max(3 * workload.width, workload.ffn_width);
  const int64_t norm_floats = 2 * (max_partial_sums() * workload.width + workload.tokens);
  const int64_t bias_floats = max_partial_sums() * kColumnsPerBlock + std::max(widest, workload.vocab_size);
  return std::max({size_of(DType::f32) * std::max({norm_floats, bias_floats, workload.tokens * widest}),
                   kAttentionRecordBytes * workload.tokens * workload.heads, router_.workspace_bytes(workload)});
}

int64_t CudaDevice::scratch_bytes(const Workload& workload) const {
  return matmul_.workspace_bytes() + op_scratch_bytes(workload);
}

void CudaDevice::reserve(const Workload& workload) {
  scratch(op_scratch_bytes(workload));
  choose_attention(workload);
}

std::byte* CudaDevice::scratch(int64_t bytes) {
  if (bytes > scratch_size_) {
    synchronize();
    scratch_size_ = 0;
    scratch_.reset();
    scratch_ = allocate(bytes, Memory::device);
    scratch_size_ = bytes;
  }
  return scratch_.get();
}

Tensor CudaDevice::scratch(DType dtype, int64_t rows, int64_t cols) {
  return {scratch(rows * cols * size_of(dtype)), dtype, rows, cols, cols};
}

}  // namespace cuda

std::unique_ptr<Device> open_cuda_device(const CudaOptions& options) {
  return std::make_unique<cuda::CudaDevice>(options);
}

}  // namespace weft
