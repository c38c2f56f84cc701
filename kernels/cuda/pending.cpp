#include "core/error.hpp"
#include "kernels/cuda/cuda_device.hpp"

namespace weft::cuda {

void CudaDevice::rms_norm(Tensor, Tensor, ConstTensor, NormWeights) {
  throw Error("this op is not written yet");
}
void CudaDevice::rms_norm_backward(Tensor, NormGradients, ConstTensor, ConstTensor, ConstTensor, ConstTensor,
                                   ConstTensor) {
  throw Error("this op is not written yet");
}
void CudaDevice::rotate(Tensor, const Rotation&) {
  throw Error("this op is not written yet");
}
void CudaDevice::swiglu(Tensor, ConstTensor) {
  throw Error("this op is not written yet");
}
void CudaDevice::swiglu_backward(Tensor, ConstTensor, ConstTensor) {
  throw Error("this op is not written yet");
}
void CudaDevice::top_tokens(TopTokens, ConstTensor, float, int32_t) {
  throw Error("this op is not written yet");
}
void CudaDevice::scale_add(Tensor, float, ConstTensor, float) {
  throw Error("this op is not written yet");
}

}  // namespace weft::cuda
