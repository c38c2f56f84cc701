#include "kernels/cuda/fused_attention.hpp"

namespace weft::cuda {

bool has_fused_attention() {
  return false;
}

std::unique_ptr<FusedAttention> open_fused_attention(cudaStream_t /*stream*/) {
  throw Error("this build has no cuDNN; install cuDNN 9 and the cudnn-frontend headers, and build again");
}

}  // namespace weft::cuda
