#include "core/error.hpp"
#include "kernels/cpu/cpu_device.hpp"

namespace weft::cpu {

void CpuDevice::rms_norm(Tensor, Tensor, ConstTensor, NormWeights) {
  throw Error("this op is not written yet");
}
void CpuDevice::rms_norm_backward(Tensor, NormGradients, ConstTensor, ConstTensor, ConstTensor, ConstTensor,
                                  ConstTensor) {
  throw Error("this op is not written yet");
}
void CpuDevice::rotate(Tensor, const Rotation&) {
  throw Error("this op is not written yet");
}
void CpuDevice::swiglu(Tensor, ConstTensor) {
  throw Error("this op is not written yet");
}
void CpuDevice::swiglu_backward(Tensor, ConstTensor, ConstTensor) {
  throw Error("this op is not written yet");
}
void CpuDevice::top_tokens(TopTokens, ConstTensor, float, int32_t) {
  throw Error("this op is not written yet");
}
void CpuDevice::scale_add(Tensor, float, ConstTensor, float) {
  throw Error("this op is not written yet");
}

}  // namespace weft::cpu
