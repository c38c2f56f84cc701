// The emulator runs right programs rightly, and exposes wrong ones.
#include <cuda_bf16.h>

#include <set>
#include <vector>

#include "emulated_cuda/emulator.hpp"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/timeline.hpp"
#include "support/files.hpp"

namespace weft {
namespace {

using emulated::Order;
using testing::Each;
using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr Order kOrders[] = {{Order::first},     {Order::last},      {Order::seeded, 1},
                             {Order::seeded, 2}, {Order::seeded, 3}, {Order::seeded, 4}};
constexpr int kThreads = 96;

class Emulator : public testing::Test {
 protected:
  void TearDown() override {
    for (void* block : blocks_) cudaFree(block);
    emulated::settings() = saved_;
  }

  template <class T>
  T* allocate(size_t count) {
    check_cuda(cudaMalloc(&blocks_.emplace_back(), count * sizeof(T)), "cudaMalloc");
    return static_cast<T*>(blocks_.back());
  }

  template <class T>
  std::vector<T> read(const T* data, size_t count) {
    std::vector<T> values(count);
    check_cuda(cudaMemcpyAsync(values.data(), data, count * sizeof(T), cudaMemcpyDeviceToHost, stream()), "copy");
    return values;
  }

  // The different results of `program` as `setting` takes each order.
  std::set<std::vector<int>> outcomes(Order& setting, const std::function<void(int*)>& program) {
    std::set<std::vector<int>> results;
    for (const Order& order : kOrders) {
      setting = order;
      int* out = allocate<int>(kThreads);
      program(out);
      results.insert(read(out, kThreads));
      check_cuda(cudaStreamSynchronize(side_.stream()), "cudaStreamSynchronize");
    }
    return results;
  }

  cudaStream_t stream() const { return main_.stream(); }

  Timeline main_{Timeline::Priority::normal};
  Timeline side_{Timeline::Priority::high};

 private:
  emulated::Settings saved_ = emulated::settings();
  std::vector<void*> blocks_;
};

enum class Barrier { none, warp, block };

// Each thread reads what the thread at index ^ flip wrote to shared memory.
__global__ void swap_through_shared(int* out, unsigned flip, Barrier barrier) {
  int* shared = reinterpret_cast<int*>(dynamic_shared());
  shared[threadIdx.x] = static_cast<int>(threadIdx.x);
  if (barrier == Barrier::warp) __syncwarp();
  if (barrier == Barrier::block) __syncthreads();
  out[threadIdx.x] = shared[threadIdx.x ^ flip];
}

__global__ void fill(int* out, int value) {
  out[blockIdx.x * blockDim.x + threadIdx.x] = value;
}

__global__ void add_one(int* values) {
  ++values[threadIdx.x];
}

__global__ void __launch_bounds__(kThreads) sum_indices(float* sums) {
  __shared__ float partial[kThreads / 32];
  const unsigned thread = threadIdx.y * blockDim.x + threadIdx.x;
  float sum = __bfloat162float(__float2bfloat16(static_cast<float>(thread + blockIdx.y)));
  for (int flip = 16; flip > 0; flip /= 2) sum += __shfl_xor_sync(~0U, sum, flip);
  if (threadIdx.x == 0) partial[threadIdx.y] = sum;
  __syncthreads();
  if (thread == 0) sums[blockIdx.y] = partial[0] + partial[1] + partial[2];
}

__global__ void warp_instructions(unsigned* out) {
  const unsigned lane = threadIdx.x;
  out[lane] = __shfl_sync(~0U, lane, 3, 8);
  out[32 + lane] = __shfl_down_sync(~0U, lane, 2, 16);
  out[64 + lane] = __shfl_up_sync(~0U, lane, 1);
  out[96 + lane] = __ballot_sync(lane < 16 ? 0xFFFFU : 0xFFFF0000U, lane % 4 == 0);
  out[128 + lane] = __syncthreads_count(lane < 5);
}

__global__ void last_block_wins(int* out) {
  out[threadIdx.x] = static_cast<int>(blockIdx.x);
}

__global__ void shuffle_or_barrier() {
  if (threadIdx.x == 0) {
    __syncthreads();
  } else {
    __shfl_sync(~0U, 1, 0);
  }
}

__global__ void load_vector(float* data) {
  data[0] = reinterpret_cast<const float4*>(data + 1)->x;
}

TEST_F(Emulator, ReducesWithShufflesAndSharedMemoryInAnyOrder) {
  for (const Order& order : kOrders) {
    emulated::settings().order = order;
    float* sums = allocate<float>(2);
    launch(sum_indices, {.grid = {1, 2}, .block = {32, 3}}, stream(), sums);
    EXPECT_EQ(read(sums, 2), (std::vector<float>{95 * 48, 97 * 48}));
  }
}

TEST_F(Emulator, WarpInstructionsFollowTheProgrammingGuide) {
  unsigned* out = allocate<unsigned>(160);
  launch(warp_instructions, {.grid = 1, .block = 32}, stream(), out);
  const std::vector<unsigned> got = read(out, 160);
  for (unsigned lane = 0; lane < 32; ++lane) {
    EXPECT_EQ(got[lane], lane / 8 * 8 + 3);
    EXPECT_EQ(got[32 + lane], lane % 16 < 14 ? lane + 2 : lane);
    EXPECT_EQ(got[64 + lane], lane == 0 ? 0 : lane - 1);
    EXPECT_EQ(got[96 + lane], lane < 16 ? 0x1111U : 0x11110000U);
    EXPECT_EQ(got[128 + lane], 5U);
  }
}

TEST_F(Emulator, CatchesAMissingBarrier) {
  const auto count_outcomes = [&](unsigned flip, Barrier barrier) {
    return outcomes(emulated::settings().order,
                    [&](int* out) {
                      launch(swap_through_shared, {.grid = 1, .block = 64, .shared_bytes = 256}, stream(), out, flip,
                             barrier);
                    })
        .size();
  };
  EXPECT_EQ(count_outcomes(32, Barrier::block), 1);
  EXPECT_GT(count_outcomes(32, Barrier::warp), 1);
  EXPECT_EQ(count_outcomes(1, Barrier::warp), 1);
  EXPECT_GT(count_outcomes(1, Barrier::none), 1);
}

TEST_F(Emulator, CatchesARaceBetweenBlocks) {
  const auto race = [&](int* out) { launch(last_block_wins, {.grid = 4, .block = kThreads}, stream(), out); };
  EXPECT_GT(outcomes(emulated::settings().order, race).size(), 1);
}

TEST_F(Emulator, CatchesAMissingEventWaitInEitherDirection) {
  const auto results = [&](bool fork, bool join) {
    return outcomes(emulated::settings().schedule, [&](int* out) {
      launch(fill, {.grid = 1, .block = kThreads}, main_.stream(), out, 7);
      if (fork) side_.follow(main_, main_.mark());
      launch(add_one, {.grid = 1, .block = kThreads}, side_.stream(), out);
      if (join) main_.follow(side_, side_.mark());
    });
  };
  EXPECT_EQ(results(true, true), std::set{std::vector<int>(kThreads, 8)});
  EXPECT_GT(results(false, true).size(), 1);
  EXPECT_GT(results(true, false).size(), 1);
}

TEST_F(Emulator, CatchesPinnedMemoryChangedBeforeItsCopy) {
  void* pinned = nullptr;
  ASSERT_EQ(cudaMallocHost(&pinned, sizeof(int)), cudaSuccess);
  const auto too_soon = [&](int* out) {
    *static_cast<int*>(pinned) = 1;
    cudaMemcpyAsync(out, pinned, sizeof(int), cudaMemcpyHostToDevice, stream());
    *static_cast<int*>(pinned) = 2;
  };
  EXPECT_EQ(outcomes(emulated::settings().schedule, too_soon).size(), 2);
  cudaFreeHost(pinned);
}

TEST_F(Emulator, NewMemoryIsNaNAndCounted) {
  const int64_t before = emulated::live_device_bytes();
  EXPECT_THAT(read(allocate<float>(100), 100), Each(testing::IsNan()));
  EXPECT_EQ(emulated::live_device_bytes() - before, 400);
}

TEST_F(Emulator, EnforcesLaunchLimits) {
  int* out = allocate<int>(kThreads);
  const auto launching = [&](const LaunchShape& shape) {
    return [=, this] { launch(swap_through_shared, shape, stream(), out, 1U, Barrier::block); };
  };
  EXPECT_THAT(launching({.grid = 1, .block = 1025}), ThrowsMessage<Error>(HasSubstr("InvalidConfiguration")));
  EXPECT_THAT(launching({.grid = {1, 65536}, .block = 32}), ThrowsMessage<Error>(HasSubstr("InvalidConfiguration")));
  EXPECT_NO_THROW(launching({.grid = 1, .block = 32, .shared_bytes = 100 << 10})());
  emulated::settings().capability = 75;
  EXPECT_THAT(launching({.grid = 1, .block = 32, .shared_bytes = 100 << 10}),
              ThrowsMessage<Error>(HasSubstr("shared memory")));
}

using EmulatorDeathTest = Emulator;

TEST_F(EmulatorDeathTest, CatchesAHostReadOfDeviceMemory) {
  const volatile int* data = allocate<int>(1);
  EXPECT_DEATH(std::exit(*data), "the host touched device memory");
}

TEST_F(EmulatorDeathTest, CatchesAKernelGivenHostMemory) {
  std::vector<int> host(kThreads);
  EXPECT_DEATH(launch(fill, {.grid = 1, .block = kThreads}, stream(), host.data(), 0), "neither device nor pinned");
}

TEST_F(EmulatorDeathTest, CatchesAWriteBeyondAnAllocation) {
  int* out = allocate<int>(kThreads - 1);
  EXPECT_DEATH((launch(fill, {.grid = 1, .block = kThreads}, stream(), out, 0), cudaFree(out)),
               "outside an allocation");
}

TEST_F(EmulatorDeathTest, CatchesAMisalignedVector) {
  float* data = allocate<float>(8);
  EXPECT_DEATH((launch(load_vector, {.grid = 1, .block = 1}, stream(), data), read(data, 1)), "misaligned");
}

TEST_F(EmulatorDeathTest, CatchesADivergentShuffle) {
  EXPECT_DEATH((launch(shuffle_or_barrier, {.grid = 1, .block = 32}, stream()), cudaStreamSynchronize(stream())),
               "waits for a lane");
}

}  // namespace
}  // namespace weft
