#pragma once

#include "kernels/cuda/launch_shape.hpp"
#include "kernels/tensor.hpp"

// Host helpers for .cu files. They are out of line so that nvcc never meets fmt's checked format strings, which some
// of its versions miscompile.
namespace weft::cuda {

// These two throw rather than wrap.
int to_int(int64_t value);
dim3 extent(int64_t x, int64_t y = 1);

// The launch for a kernel that calls for_each_pack<pack_size>().
LaunchShape pack_grid(int64_t rows, int64_t cols, int pack_size);

[[noreturn]] void refuse_type(DType dtype);
[[noreturn]] void refuse_head_size(int64_t head_dim);

}  // namespace weft::cuda
