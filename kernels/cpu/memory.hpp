#pragma once

#include "kernels/device.hpp"

namespace weft::cpu {

// Aligned to kBufferAlignment. Large buffers get huge pages where the kernel grants them.
Buffer allocate_host(int64_t bytes);

}  // namespace weft::cpu
