#include "kernels/cuda/cuda_device.hpp"
#include "kernels/gpu_sizes.hpp"

namespace weft {
namespace cuda {

CudaDevice::CudaDevice(const CudaOptions& options) : CudaRuntime(options), cublaslt_(*this), router_(*this) {}

std::string CudaDevice::arithmetic() const {
  return fmt::format("{}, {} bytes of logits, cuBLASLt {}, {}", info().matmuls, info().logits_bytes,
                     CublasLt::version(), attention_);
}

int64_t CudaDevice::op_scratch_bytes(const Workload& workload) const {
  return gpu_op_scratch_bytes(workload, has_fused_attention() ? cudnn_scratch_bytes(workload, kind_of(*this)) : 0);
}

int64_t CudaDevice::scratch_bytes(const Workload& workload) const {
  return cublaslt_.workspace_bytes() + gpu_partial_sums_bytes(workload) + op_scratch_bytes(workload);
}

std::string CudaDevice::drop_fast_path() {
  return cublaslt_.drop_epilogue();
}

// The trial of cuDNN is counted as scratch memory, so the two must not be held at once.
void CudaDevice::reserve(const Workload& workload) {
  synchronize();
  scratch_size_ = 0;
  scratch_.reset();
  choose_attention(workload);
  scratch(op_scratch_bytes(workload));
  partial_sums_.reserve(gpu_partial_sums_bytes(workload));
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

std::string identity_of(const Device& gpu) {
  const cudaDeviceProp& properties = dynamic_cast<const CudaRuntime&>(gpu).properties();
  std::string uuid;
  for (const char byte : std::span(properties.uuid.bytes, 4))
    uuid += fmt::format("{:02x}", static_cast<unsigned char>(byte));
  return fmt::format("GPU-{} ({}, PCI {:04x}:{:02x}:{:02x})", uuid, properties.name, properties.pciDomainID,
                     properties.pciBusID, properties.pciDeviceID);
}

std::unique_ptr<Device> open_cuda_device(const CudaOptions& options) {
  return std::make_unique<cuda::CudaDevice>(options);
}

}  // namespace weft
