#pragma once

#include <array>
#include <cstddef>
#include <functional>

#include "kernels/cuda/launch_shape.hpp"

// How kernels run: one block at a time, each thread on a fiber, and each warp as far as it can go before the next.
namespace weft::emulated {

struct ThreadPlace {
  uint3 thread;
  uint3 block;
  dim3 block_size;
  dim3 grid_size;
  int lane;
  std::byte* dynamic_shared;
};
extern ThreadPlace place;  // of the thread that is running

// Queues `body` for every thread, or raises CUDA's error for a shape beyond its limits. `call` starts with the
// kernel's name.
void launch_grid(const char* call, const void* kernel, const LaunchShape& shape, const LaunchOn& on,
                 std::function<void()> body);

// Aborts unless a kernel can follow this pointer.
void check_kernel_pointer(const void* pointer);

// Waits for the block's other threads. Returns how many of them, this one included, voted true.
int block_barrier(bool vote);

// What each lane gave to warp_collective(). Null for a lane that is not in the mask, or has exited.
using Lanes = std::array<void*, 32>;

// Waits for the lanes in `mask`, and calls `combine` once for them all. Every warp-wide instruction is built on this.
void warp_collective(unsigned mask, void* state, void (*combine)(const Lanes& lanes));

}  // namespace weft::emulated
