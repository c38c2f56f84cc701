#pragma once

#include <cuda_runtime_api.h>

namespace weft {

// Queues a kernel that does nothing. A GPU that cannot run this build's code then fails when it is opened.
void launch_canary(cudaStream_t stream);

}  // namespace weft
