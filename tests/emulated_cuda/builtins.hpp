#pragma once

// What nvcc gives every .cu file. The build includes this before each.

#define __shared__ static  // one block runs at a time
#define __launch_bounds__(...)

#include <cuda_runtime.h>
#include <math.h>

#include <bit>
#include <concepts>
#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

#include "emulated_cuda/grid.hpp"

static const uint3& threadIdx = weft::emulated::place.thread;
static const uint3& blockIdx = weft::emulated::place.block;
static const dim3& blockDim = weft::emulated::place.block_size;
static const dim3& gridDim = weft::emulated::place.grid_size;
inline constexpr int warpSize = 32;

namespace weft::emulated {

// A value from a lane that takes no part is undefined, so it reads as NaN.
template <class T>
T shuffle(unsigned mask, T value, int source) {
  struct State {
    T value;
    int source;
    T result;
  } state{value, source, value};
  warp_collective(mask, &state, [](const Lanes& lanes) {
    for (void* lane : lanes) {
      if (lane == nullptr) continue;
      auto& to = *static_cast<State*>(lane);
      if (const auto* from = static_cast<const State*>(lanes[to.source])) {
        to.result = from->value;
      } else {
        std::memset(static_cast<void*>(&to.result), 0xFF, sizeof(T));
      }
    }
  });
  return state.result;
}

// The operand types for which CUDA has integer atomics. Floating-point atomics are left out on purpose: their sums
// depend on the order of the threads.
template <class T>
concept Atomic = std::same_as<T, int> || std::same_as<T, unsigned> || std::same_as<T, unsigned long long>;

}  // namespace weft::emulated

inline void __syncthreads() {
  weft::emulated::block_barrier(false);
}
inline int __syncthreads_count(int vote) {
  return weft::emulated::block_barrier(vote != 0);
}
inline int __syncthreads_or(int vote) {
  return __syncthreads_count(vote) != 0 ? 1 : 0;
}
inline int __syncthreads_and(int vote) {
  return __syncthreads_count(vote == 0 ? 1 : 0) == 0 ? 1 : 0;
}

inline void __syncwarp(unsigned mask = ~0U) {
  weft::emulated::warp_collective(mask, nullptr, [](const weft::emulated::Lanes&) {});
}

inline unsigned __ballot_sync(unsigned mask, int vote) {
  unsigned state = vote != 0 ? 1 : 0;
  weft::emulated::warp_collective(mask, &state, [](const weft::emulated::Lanes& lanes) {
    unsigned ballot = 0;
    for (int lane = 0; lane < warpSize; ++lane) {
      if (lanes[lane] != nullptr) ballot |= *static_cast<unsigned*>(lanes[lane]) << lane;
    }
    for (void* lane : lanes) {
      if (lane != nullptr) *static_cast<unsigned*>(lane) = ballot;
    }
  });
  return state;
}
inline int __any_sync(unsigned mask, int vote) {
  return __ballot_sync(mask, vote) != 0 ? 1 : 0;
}
inline int __all_sync(unsigned mask, int vote) {
  return __ballot_sync(mask, vote == 0 ? 1 : 0) == 0 ? 1 : 0;
}

template <class T>
T __shfl_sync(unsigned mask, T value, int source, int width = warpSize) {
  return weft::emulated::shuffle(mask, value, (weft::emulated::place.lane & -width) | (source & (width - 1)));
}
template <class T>
T __shfl_xor_sync(unsigned mask, T value, int flip, int width = warpSize) {
  const int lane = weft::emulated::place.lane;
  return weft::emulated::shuffle(mask, value, (lane ^ flip) <= (lane | (width - 1)) ? lane ^ flip : lane);
}
template <class T>
T __shfl_down_sync(unsigned mask, T value, int delta, int width = warpSize) {
  const int lane = weft::emulated::place.lane;
  return weft::emulated::shuffle(mask, value, lane % width + delta < width ? lane + delta : lane);
}
template <class T>
T __shfl_up_sync(unsigned mask, T value, int delta, int width = warpSize) {
  const int lane = weft::emulated::place.lane;
  return weft::emulated::shuffle(mask, value, lane % width >= delta ? lane - delta : lane);
}

template <weft::emulated::Atomic T>
T atomicAdd(T* target, std::type_identity_t<T> value) {
  return std::exchange(*target, *target + value);
}
template <weft::emulated::Atomic T>
T atomicOr(T* target, std::type_identity_t<T> value) {
  return std::exchange(*target, *target | value);
}
template <weft::emulated::Atomic T>
T atomicMax(T* target, std::type_identity_t<T> value) {
  return std::exchange(*target, T{*target < value ? value : *target});
}
template <weft::emulated::Atomic T>
T atomicExch(T* target, std::type_identity_t<T> value) {
  return std::exchange(*target, value);
}

template <class T>
T __ldg(const T* from) {
  return *from;
}
template <class T>
T __ldcs(const T* from) {
  return *from;
}
template <class T>
T __ldcg(const T* from) {
  return *from;
}
template <class T>
void __stcs(T* to, T value) {
  *to = value;
}

template <std::integral T>
T min(T a, T b) {
  return b < a ? b : a;
}
template <std::integral T>
T max(T a, T b) {
  return a < b ? b : a;
}
inline float min(float a, float b) {
  return fminf(a, b);
}
inline float max(float a, float b) {
  return fmaxf(a, b);
}

inline int __popc(unsigned x) {
  return std::popcount(x);
}
inline int __clz(int x) {
  return std::countl_zero(static_cast<unsigned>(x));
}
inline int __ffs(int x) {
  return __builtin_ffs(x);
}

inline unsigned __float_as_uint(float x) {
  return std::bit_cast<unsigned>(x);
}
inline int __float_as_int(float x) {
  return std::bit_cast<int>(x);
}
inline float __uint_as_float(unsigned x) {
  return std::bit_cast<float>(x);
}
inline float __int_as_float(int x) {
  return std::bit_cast<float>(x);
}
inline long long __float2ll_rn(float x) {
  return llrintf(x);
}
inline float __ll2float_rn(long long x) {
  return static_cast<float>(x);
}

inline float __fadd_rn(float a, float b) {
  return a + b;
}
inline float __fsub_rn(float a, float b) {
  return a - b;
}
inline float __fmul_rn(float a, float b) {
  return a * b;
}
inline float __fdiv_rn(float a, float b) {
  return a / b;
}
inline float __fmaf_rn(float a, float b, float c) {
  return fmaf(a, b, c);
}
inline float __fsqrt_rn(float x) {
  return sqrtf(x);
}
inline float __frcp_rn(float x) {
  return 1 / x;
}

// The GPU's approximations become the C library's functions, which also declares some of these names for itself.
inline float __fdividef(float a, float b) {
  return a / b;
}
#define rsqrtf(x) (1 / sqrtf(x))
#define __expf(x) expf(x)
#define __logf(x) logf(x)
#define __log2f(x) log2f(x)
