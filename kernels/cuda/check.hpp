#pragma once

#include <cuda_runtime_api.h>

namespace weft {

// Throws unless `status` is cudaSuccess. `what` names the call or the kernel.
void check_cuda(cudaError_t status, const char* what);

// The same for the result of a query: false if the work has not finished yet.
bool check_ready(cudaError_t status, const char* what);

}  // namespace weft
