#pragma once

#include "kernels/half.hpp"
#include "kernels/tensor.hpp"

// Elements of arrays whose floating type is known only at run time.
namespace weft::emulated {

inline float read_number(const void* array, DType dtype, int64_t index) {
  if (dtype == DType::f32) return static_cast<const float*>(array)[index];
  const uint16_t bits = static_cast<const uint16_t*>(array)[index];
  return dtype == DType::bf16 ? bf16_to_float(bits) : f16_to_float(bits);
}

inline void write_number(void* array, DType dtype, int64_t index, float value) {
  if (dtype == DType::f32) {
    static_cast<float*>(array)[index] = value;
  } else {
    static_cast<uint16_t*>(array)[index] = dtype == DType::bf16 ? float_to_bf16(value) : float_to_f16(value);
  }
}

}  // namespace weft::emulated
