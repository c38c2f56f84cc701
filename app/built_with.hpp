#pragma once

#include <string>

namespace weft {

// Such as "Open MPI 4.1.4, HDF5 1.10.8, oneDNN 2.6.3, CUDA 13.0": the headers that this program was compiled with.
std::string built_with();

}  // namespace weft
