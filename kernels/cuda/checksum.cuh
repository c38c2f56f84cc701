#pragma once

#include <algorithm>

#include "kernels/checksum.hpp"
#include "kernels/cuda/threads.cuh"

// Checksums, as kernels/checksum.hpp defines them. A kernel that takes them has few blocks, whose threads each pass
// over many packs, so that adding up the threads' sums costs next to nothing.
namespace weft::cuda {

inline constexpr int kChecksumThreads = 256;

inline LaunchShape checksum_grid(int64_t size, int pack_size, int multiprocessors) {
  const int64_t warps = ceil_div(size, int64_t{pack_size} * kWarpSize);
  const int64_t threads = std::min<int64_t>(warps * kWarpSize, kChecksumThreads);
  return {extent(std::min(ceil_div(warps * kWarpSize, threads), int64_t{4} * multiprocessors)), extent(threads)};
}

// Calls visit(first, count) for this thread's packs of a flat array.
template <int N, class Visit>
__device__ __forceinline__ void for_each_strided_pack(int64_t size, Visit visit) {
  const int64_t step = int64_t{gridDim.x} * blockDim.x * N;
#pragma unroll 1
  for (int64_t first = (int64_t{blockIdx.x} * blockDim.x + threadIdx.x) * N; first < size; first += step) {
    visit(first, size - first < N ? static_cast<int>(size - first) : N);
  }
}

// Of the first `count` elements.
template <class T, int N>
__device__ __forceinline__ uint64_t checksum_of(const Pack<T, N>& pack, int64_t position, int count) {
  uint64_t sum = 0;
#pragma unroll
  for (int i = 0; i < N; ++i) {
    uint32_t word = pack.words[i * sizeof(T) / 4];
    if constexpr (sizeof(T) == 2) word = i % 2 == 0 ? word << 16 : word & 0xFFFF0000U;
    if (i < count) sum += checksum_term(word, position + i);
  }
  return sum;
}

// Adds all threads' terms to `sums`, unless that is null. The whole block must call it.
template <int N>
__device__ __forceinline__ void add_checksums(uint64_t* sums, const uint64_t (&terms)[N]) {
  if (sums == nullptr) return;
  __shared__ uint64_t of_warp[kChecksumThreads / kWarpSize][N];
#pragma unroll
  for (int i = 0; i < N; ++i) {
    unsigned long long sum = terms[i];
#pragma unroll
    for (int distance = kWarpSize / 2; distance > 0; distance /= 2) sum += __shfl_xor_sync(kAllLanes, sum, distance);
    if (threadIdx.x % kWarpSize == 0) of_warp[threadIdx.x / kWarpSize][i] = sum;
  }
  __syncthreads();
  if (threadIdx.x < N) {
    uint64_t sum = 0;
    for (unsigned warp = 0; warp < blockDim.x / kWarpSize; ++warp) sum += of_warp[warp][threadIdx.x];
    atomic_add(reinterpret_cast<int64_t*>(sums) + threadIdx.x, static_cast<int64_t>(sum));
  }
  __syncthreads();
}

// One thread's pass over an array of the optimizer's state. The checksums are of the very bits that it loads and
// stores.
template <class T>
struct GuardedArray {
  GuardedArray(Tensor values, const StateChecksums& checksums, StateChecksums::Array array)
      : data(values.empty() ? nullptr : values.as<T>()),
        sums(values.empty() ? nullptr : checksums.of(array)),
        position(checksums.first) {}

  template <int N>
  __device__ __forceinline__ Floats<N> load(int64_t first, int count) {
    constexpr int kPart = N < kPackSize<T> ? N : kPackSize<T>;
    Floats<N> floats;
#pragma unroll
    for (int at = 0; at < N; at += kPart) {
      const Pack<T, kPart> pack = load_pack<kPart>(data + first + at, count - at);
      terms[0] += checksum_of(pack, position + first + at, kPart);
      const Floats<kPart> part = widen(pack);
#pragma unroll
      for (int i = 0; i < kPart; ++i) floats[at + i] = part[i];
    }
    return floats;
  }

  template <int N>
  __device__ __forceinline__ void store(int64_t first, int count, const Floats<N>& floats) {
    constexpr int kPart = N < kPackSize<T> ? N : kPackSize<T>;
#pragma unroll
    for (int at = 0; at < N; at += kPart) {
      Floats<kPart> part;
#pragma unroll
      for (int i = 0; i < kPart; ++i) part[i] = floats[at + i];
      const Pack<T, kPart> pack = narrow<T>(part);
      terms[1] += checksum_of(pack, position + first + at, count - at);
      store_pack(data + first + at, count - at, pack);
    }
  }

  // The whole block must call it.
  __device__ __forceinline__ void report() const { add_checksums(sums, terms); }

  T* data;
  uint64_t* sums;
  int64_t position;
  uint64_t terms[2] = {};
};

}  // namespace weft::cuda
