#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstring>
#include <type_traits>

#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/sizes.hpp"
#include "kernels/dropout.hpp"
#include "kernels/stochastic_rounding.hpp"

// How kernels read and write matrices: a thread moves one pack of up to 16 bytes, in a single instruction if the pack
// is whole and aligned, and element by element if not. So one kernel serves every width and every view.
namespace weft::cuda {

template <class T>
inline constexpr int kPackSize = 16 / static_cast<int>(sizeof(T));

// Calls `action` with a value of the C++ type that stands for a floating `dtype`.
template <class Action>
void with_float_type(DType dtype, Action&& action) {
  if (dtype == DType::f32) return action(float{});
  if (dtype == DType::bf16) return action(__nv_bfloat16{});
  if (dtype == DType::f16) return action(__half{});
  refuse_type(dtype);
}

// The same for the two types that an optimizer's state and a gradient's sum may have.
template <class Action>
void with_state_type(DType dtype, Action&& action) {
  if (dtype == DType::f32) return action(float{});
  if (dtype == DType::bf16) return action(__nv_bfloat16{});
  refuse_type(dtype);
}

// A tensor as kernels see it. An absent one has no data.
template <class T>
struct Matrix {
  template <class Byte>
  Matrix(TensorView<Byte> view) : data(view.empty() ? nullptr : reinterpret_cast<T*>(view.data)), stride(view.stride) {}

  __device__ T* at(int64_t row, int64_t col) const { return data + row * stride + col; }
  __device__ explicit operator bool() const { return data != nullptr; }

  T* data;
  int64_t stride;
};

template <int N>
struct Floats {
  __device__ float& operator[](int i) { return values[i]; }
  __device__ float operator[](int i) const { return values[i]; }

  float values[N];
};

template <int N>
__device__ __forceinline__ Floats<N> offset_by(Floats<N> floats, float offset) {
#pragma unroll
  for (int i = 0; i < N; ++i) floats[i] += offset;
  return floats;
}

// N elements as they lie in memory. Loads return these, so that several can be in flight before the first is used.
template <class T, int N = kPackSize<T>>
struct alignas(N * sizeof(T)) Pack {
  static constexpr int kWords = N * static_cast<int>(sizeof(T)) / 4;
  using Vector = std::conditional_t<kWords == 4, uint4, uint2>;
  static_assert(kWords == 2 || kWords == 4);

  uint32_t words[kWords];
};

template <class To, class From>
__device__ __forceinline__ To same_bits(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(static_cast<void*>(&to), static_cast<const void*>(&from), sizeof(To));
  return to;
}

// Stochastically, to a number that bf16 holds exactly.
__device__ __forceinline__ float rounded(float value, uint32_t draw) {
  return same_bits<float>(rounded_bits(same_bits<uint32_t>(value), draw));
}

// The two 16-bit numbers in a word, the lower half first.
template <class T>
__device__ __forceinline__ float2 widen_pair(uint32_t word) {
  if constexpr (std::is_same_v<T, __half>) {
    return __half22float2(same_bits<__half2>(word));
  } else {
    return {same_bits<float>(word << 16), same_bits<float>(word & 0xFFFF0000U)};
  }
}

template <class T>
__device__ __forceinline__ uint32_t narrow_pair(float low, float high) {
  if constexpr (std::is_same_v<T, __half>) {
    return same_bits<uint32_t>(__floats2half2_rn(low, high));
  } else {
    return same_bits<uint32_t>(__floats2bfloat162_rn(low, high));
  }
}

template <class T, int N>
__device__ __forceinline__ Floats<N> widen(const Pack<T, N>& pack) {
  Floats<N> floats;
#pragma unroll
  for (int i = 0; i < Pack<T, N>::kWords; ++i) {
    if constexpr (std::is_same_v<T, float>) {
      floats[i] = same_bits<float>(pack.words[i]);
    } else {
      const float2 pair = widen_pair<T>(pack.words[i]);
      floats[2 * i] = pair.x;
      floats[2 * i + 1] = pair.y;
    }
  }
  return floats;
}

template <class T, int N>
__device__ __forceinline__ Pack<T, N> narrow(const Floats<N>& floats) {
  Pack<T, N> pack;
#pragma unroll
  for (int i = 0; i < Pack<T, N>::kWords; ++i) {
    if constexpr (std::is_same_v<T, float>) {
      pack.words[i] = same_bits<uint32_t>(floats[i]);
    } else {
      pack.words[i] = narrow_pair<T>(floats[2 * i], floats[2 * i + 1]);
    }
  }
  return pack;
}

template <int N, class T>
__device__ __forceinline__ bool is_whole_pack(const T* address, int count) {
  return count >= N && reinterpret_cast<uintptr_t>(address) % (N * sizeof(T)) == 0;
}

// The first `count` elements at `from`, then zeros. A count may be beyond N, or below 0.
template <int N, class T>
__device__ __forceinline__ Pack<T, N> load_pack(const T* from, int count) {
  if (is_whole_pack<N>(from, count)) {
    return same_bits<Pack<T, N>>(typename Pack<T, N>::Vector(*reinterpret_cast<const Pack<T, N>::Vector*>(from)));
  }
  Pack<T, N> pack{};
#pragma unroll
  for (int i = 0; i < N; ++i) {
    if constexpr (sizeof(T) == 4) {
      if (i < count) pack.words[i] = reinterpret_cast<const uint32_t*>(from)[i];
    } else {
      if (i < count) pack.words[i / 2] |= uint32_t{reinterpret_cast<const uint16_t*>(from)[i]} << (i % 2 * 16);
    }
  }
  return pack;
}

template <class T, int N>
__device__ __forceinline__ void store_pack(T* to, int count, const Pack<T, N>& pack) {
  using Vector = typename Pack<T, N>::Vector;
  if (is_whole_pack<N>(to, count)) {
    *reinterpret_cast<Vector*>(to) = same_bits<Vector>(pack);
    return;
  }
#pragma unroll
  for (int i = 0; i < N; ++i) {
    if constexpr (sizeof(T) == 4) {
      if (i < count) reinterpret_cast<uint32_t*>(to)[i] = pack.words[i];
    } else {
      if (i < count) reinterpret_cast<uint16_t*>(to)[i] = static_cast<uint16_t>(pack.words[i / 2] >> (i % 2 * 16));
    }
  }
}

// N elements as fp32, for an N that may span two packs.
template <int N, class T>
__device__ __forceinline__ Floats<N> load(const T* from, int count) {
  constexpr int kPart = N < kPackSize<T> ? N : kPackSize<T>;
  Floats<N> floats;
#pragma unroll
  for (int first = 0; first < N; first += kPart) {
    const Floats<kPart> part = widen(load_pack<kPart>(from + first, count - first));
#pragma unroll
    for (int i = 0; i < kPart; ++i) floats[first + i] = part[i];
  }
  return floats;
}

template <class T, int N>
__device__ __forceinline__ void store(T* to, int count, const Floats<N>& floats) {
  constexpr int kPart = N < kPackSize<T> ? N : kPackSize<T>;
#pragma unroll
  for (int first = 0; first < N; first += kPart) {
    Floats<kPart> part;
#pragma unroll
    for (int i = 0; i < kPart; ++i) part[i] = floats[first + i];
    store_pack(to + first, count - first, narrow<T>(part));
  }
}

// A Dropout as kernels see it.
struct DropoutMask {
  DropoutMask(const Dropout& dropout)
      : row_keys(dropout.active() ? dropout.row_keys.as<uint32_t>() : nullptr),
        site(dropout.site),
        first_head(dropout.first_head),
        threshold(dropout.threshold()),
        scale(dropout.scale()) {}

  __device__ bool active() const { return row_keys != nullptr; }
  __device__ uint32_t seed(int64_t row, int head) const {
    return active() ? dropout_row_seed(row_keys[row], site, first_head + head) : 0;
  }
  __device__ bool keeps(uint32_t row_seed, int column) const { return dropout_draw(row_seed, column) >= threshold; }

  template <int N>
  __device__ __forceinline__ void apply(Floats<N>& floats, int64_t row, int64_t col) const {
    if (!active()) return;
    const uint32_t row_seed = seed(row, 0);
#pragma unroll
    for (int i = 0; i < N; ++i) floats[i] = keeps(row_seed, static_cast<int>(col) + i) ? floats[i] * scale : 0.0F;
  }

  const uint32_t* row_keys;
  uint32_t site;
  uint32_t first_head;
  uint32_t threshold;
  float scale;
};

}  // namespace weft::cuda
