#pragma once

#include <cuda_runtime_api.h>

#include "kernels/wire_codec.hpp"

// The twins of the functions in kernels/wire_codec.hpp, queued on any stream.
namespace weft::cuda {

void wire_encode(WireFormat format, Tensor codes, ConstTensor values, const Feedback& feedback, cudaStream_t stream);
void wire_decode(WireFormat format, Tensor values, ConstTensor codes, Decoded mode, cudaStream_t stream);

}  // namespace weft::cuda
