#pragma once

#include <gtest/gtest.h>

#include <cstring>
#include <functional>
#include <vector>

#include "kernels/device.hpp"

// What the op suite is written in. It reaches device memory only through allocate, upload, download and synchronize.
namespace weft::test {

// On the host, for the fp64 references.
struct Matrix {
  Matrix() = default;
  Matrix(int64_t row_count, int64_t col_count, double value = 0)
      : rows(row_count), cols(col_count), values(row_count * col_count, value) {}

  double& operator()(int64_t row, int64_t col) { return values[row * cols + col]; }
  double operator()(int64_t row, int64_t col) const { return values[row * cols + col]; }

  int64_t rows = 0;
  int64_t cols = 0;
  std::vector<double> values;
};

double round_to(DType dtype, double value);

// The largest relative error of rounding to the type.
double roundoff(DType dtype);

// The gradient with respect to x of sum(f() * weights), by central differences. f must read x.
Matrix finite_differences(Matrix& x, const Matrix& weights, const std::function<Matrix()>& f);

// Each element may differ by its rounding to `stored`, plus `slack` times the largest expected magnitude (or `floor`).
::testing::AssertionResult near(const Matrix& actual, const Matrix& expected, DType stored, double slack,
                                double floor = 0);

enum class Placement {
  dense,       // aligned, with no gaps
  misaligned,  // with no gaps, but one element off alignment
  strided,     // misaligned, with gaps between rows
};

// A matrix on the device, surrounded by bytes that are NaN in every floating type. An op that reads them spoils its
// result, and one that writes them fails the next read. New elements are NaN too.
class DeviceMatrix {
 public:
  DeviceMatrix() = default;
  DeviceMatrix(Device& device, DType dtype, int64_t rows, int64_t cols, Placement placement);

  Tensor view() const { return view_; }
  operator Tensor() const { return view_; }
  operator ConstTensor() const { return view_; }

  void write(const Matrix& matrix);
  Matrix read() const;

  // The elements' own bits, row after row.
  void write_bytes(const void* elements);
  template <class T>
  std::vector<T> read_as() const {
    std::vector<T> elements(view_.bytes() / sizeof(T));
    read_bytes(elements.data());
    return elements;
  }

 private:
  void read_bytes(void* elements) const;

  Device* device_ = nullptr;
  Buffer buffer_;
  Tensor whole_;
  Tensor view_;
};

// Dropout's arguments, and the mask that kernels/dropout.hpp defines for them.
struct TestDropout {
  Dropout arguments() const { return {probability, kSite, device_keys}; }
  double factor(int64_t row, int64_t col, int64_t head = 0) const;

  static constexpr uint32_t kSite = 7;
  float probability = 0;
  std::vector<int32_t> keys;
  DeviceMatrix device_keys;
};

// For ops whose types are fixed.
class OpTest : public ::testing::Test {
 protected:
  void SetUp() override;
  static Device& device();

  // Seeded anew for each test.
  uint32_t random_bits();
  // Uniform in [-scale, scale], and exact in the type.
  Matrix random(DType dtype, int64_t rows, int64_t cols, double scale = 1);

  static DeviceMatrix blank(DType dtype, int64_t rows, int64_t cols, Placement placement = Placement::dense);
  // An empty matrix gives an absent tensor.
  static DeviceMatrix put(const Matrix& matrix, DType dtype, Placement placement = Placement::dense);
  template <class T>
  static DeviceMatrix put_row(const std::vector<T>& elements, DType dtype, Placement placement = Placement::dense) {
    DeviceMatrix result = blank(dtype, 1, std::ssize(elements), placement);
    result.write_bytes(elements.data());
    return result;
  }

  TestDropout make_dropout(float probability, int64_t rows);

  // Row `row` of i64 sums[R, kLimbs].
  static double exact_sum(const DeviceMatrix& sums, int64_t row = 0);

 private:
  uint32_t draws_ = 0;
};

// For ops on the working type.
class TypedOpTest : public OpTest, public ::testing::WithParamInterface<DType> {
 protected:
  static DType dtype() { return GetParam(); }
};

std::string dtype_label(const ::testing::TestParamInfo<DType>& info);

#define WEFT_FOR_EACH_DTYPE(Suite) \
  INSTANTIATE_TEST_SUITE_P(, Suite, ::testing::Values(DType::f32, DType::bf16, DType::f16), dtype_label)

}  // namespace weft::test
