#pragma once

#include <cstddef>
#include <span>
#include <type_traits>

#include "core/numbers.hpp"

namespace weft {

enum class DType { f32, bf16, f16, i32, i64 };

constexpr int64_t size_of(DType dtype) {
  if (dtype == DType::bf16 || dtype == DType::f16) return 2;
  return dtype == DType::i64 ? 8 : 4;
}

constexpr const char* name_of(DType dtype) {
  constexpr const char* names[] = {"fp32", "bf16", "fp16", "int32", "int64"};
  return names[static_cast<int>(dtype)];
}

// A row-major matrix in device memory that it does not own. A vector is one row. The default view is "absent".
template <class Byte>
struct TensorView {
  Byte* data = nullptr;
  DType dtype = DType::f32;
  int64_t rows = 0;
  int64_t cols = 0;
  int64_t stride = 0;  // elements from one row to the next

  constexpr int64_t size() const { return rows * cols; }
  constexpr int64_t bytes() const { return size() * size_of(dtype); }
  constexpr bool empty() const { return size() == 0; }
  constexpr bool contiguous() const { return rows <= 1 || stride == cols; }

  template <class T>
  auto* as() const {
    return reinterpret_cast<std::conditional_t<std::is_const_v<Byte>, const T, T>*>(data);
  }

  constexpr TensorView row_range(int64_t first, int64_t count) const {
    return {data + first * stride * size_of(dtype), dtype, count, cols, stride};
  }
  constexpr TensorView col_range(int64_t first, int64_t count) const {
    return {data + first * size_of(dtype), dtype, rows, count, stride};
  }
  constexpr TensorView first_rows(int64_t count) const { return row_range(0, count); }

  // The contiguous matrix that starts `offset` elements into this contiguous view.
  constexpr TensorView matrix(int64_t offset, int64_t row_count, int64_t col_count) const {
    return {data + offset * size_of(dtype), dtype, row_count, col_count, col_count};
  }
  constexpr TensorView flat(Range range) const { return matrix(range.begin, 1, range.size()); }

  constexpr operator TensorView<const std::byte>() const
    requires(!std::is_const_v<Byte>)
  {
    return {data, dtype, rows, cols, stride};
  }
};

using Tensor = TensorView<std::byte>;
using ConstTensor = TensorView<const std::byte>;

}  // namespace weft
