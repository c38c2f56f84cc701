#include "harness.hpp"

#include <cmath>

#include "kernels/exact_sum.hpp"
#include "kernels/half.hpp"
#include "test_device.hpp"

namespace weft::test {
namespace {

constexpr std::byte kGuard{0xFF};
constexpr int64_t kMargin = 128;  // elements before and after a matrix

// Closes the device before main() returns, while its driver is still loaded.
struct DeviceEnvironment : ::testing::Environment {
  void SetUp() override { opened = open_test_device(); }
  void TearDown() override { opened = {}; }

  TestDevice opened;
};

DeviceEnvironment* const environment =
    static_cast<DeviceEnvironment*>(::testing::AddGlobalTestEnvironment(new DeviceEnvironment));

uint16_t to_half(DType dtype, double value) {
  return dtype == DType::bf16 ? float_to_bf16(static_cast<float>(value)) : float_to_f16(static_cast<float>(value));
}

double from_half(DType dtype, uint16_t bits) {
  return dtype == DType::bf16 ? bf16_to_float(bits) : f16_to_float(bits);
}

}  // namespace

double round_to(DType dtype, double value) {
  return dtype == DType::f32 ? static_cast<float>(value) : from_half(dtype, to_half(dtype, value));
}

double roundoff(DType dtype) {
  if (dtype == DType::f32) return 0x1p-24;
  return dtype == DType::bf16 ? 0x1p-8 : 0x1p-11;
}

Matrix finite_differences(Matrix& x, const Matrix& weights, const std::function<Matrix()>& f) {
  constexpr double kStep = 1e-5;
  Matrix gradient(x.rows, x.cols);
  for (size_t i = 0; i < x.values.size(); ++i) {
    const double centre = x.values[i];
    for (const double step : {kStep, -kStep}) {
      x.values[i] = centre + step;
      const Matrix y = f();
      for (size_t j = 0; j < y.values.size(); ++j) gradient.values[i] += y.values[j] * weights.values[j] / (2 * step);
    }
    x.values[i] = centre;
  }
  return gradient;
}

::testing::AssertionResult near(const Matrix& actual, const Matrix& expected, DType stored, double slack,
                                double floor) {
  if (actual.rows != expected.rows || actual.cols != expected.cols) {
    return ::testing::AssertionFailure() << "the shapes differ";
  }
  double largest = floor;
  for (const double value : expected.values) largest = std::max(largest, std::abs(value));
  const double absolute = slack * largest + (stored == DType::f16 ? 0x1p-25 : 0);  // fp16's subnormals
  for (size_t i = 0; i < expected.values.size(); ++i) {
    const double tolerance = roundoff(stored) * std::abs(expected.values[i]) + absolute;
    if (std::abs(actual.values[i] - expected.values[i]) <= tolerance) continue;
    return ::testing::AssertionFailure() << fmt::format("[{}, {}] of {}x{} is {}, not within {:.3g} of {}",
                                                        i / actual.cols, i % actual.cols, actual.rows, actual.cols,
                                                        actual.values[i], tolerance, expected.values[i]);
  }
  return ::testing::AssertionSuccess();
}

DeviceMatrix::DeviceMatrix(Device& device, DType dtype, int64_t rows, int64_t cols, Placement placement)
    : device_(&device) {
  const int64_t stride = placement == Placement::strided ? cols + 3 : cols;
  const int64_t size = rows * stride + 2 * kMargin;
  buffer_ = device.allocate(size * size_of(dtype), Memory::device);
  whole_ = {buffer_.get(), dtype, 1, size, size};
  view_ = whole_.matrix(placement == Placement::dense ? kMargin : kMargin + 1, rows, stride).col_range(0, cols);
  write_bytes(std::vector(view_.bytes(), kGuard).data());
}

void DeviceMatrix::write_bytes(const void* elements) {
  std::vector image(whole_.bytes(), kGuard);
  const int64_t row_bytes = view_.cols * size_of(view_.dtype);
  for (int64_t row = 0; row < view_.rows; ++row) {
    std::memcpy(&image[view_.row_range(row, 1).data - whole_.data],
                static_cast<const std::byte*>(elements) + row * row_bytes, row_bytes);
  }
  device_->upload(whole_, image.data());
  device_->synchronize();
}

void DeviceMatrix::read_bytes(void* elements) const {
  std::vector<std::byte> image(whole_.bytes());
  device_->download(image.data(), whole_);
  device_->synchronize();
  const int64_t row_bytes = view_.cols * size_of(view_.dtype);
  for (int64_t row = 0; row < view_.rows; ++row) {
    std::byte* start = &image[view_.row_range(row, 1).data - whole_.data];
    std::memcpy(static_cast<std::byte*>(elements) + row * row_bytes, start, row_bytes);
    std::fill_n(start, row_bytes, kGuard);
  }
  EXPECT_EQ(std::count(image.begin(), image.end(), kGuard), std::ssize(image)) << "an op wrote outside its view";
}

void DeviceMatrix::write(const Matrix& matrix) {
  if (view_.dtype == DType::f32) {
    return write_bytes(std::vector<float>(matrix.values.begin(), matrix.values.end()).data());
  }
  std::vector<uint16_t> halves(matrix.values.size());
  for (size_t i = 0; i < halves.size(); ++i) halves[i] = to_half(view_.dtype, matrix.values[i]);
  write_bytes(halves.data());
}

Matrix DeviceMatrix::read() const {
  Matrix matrix(view_.rows, view_.cols);
  if (view_.dtype == DType::f32) {
    const std::vector<float> floats = read_as<float>();
    matrix.values.assign(floats.begin(), floats.end());
  } else {
    const std::vector<uint16_t> halves = read_as<uint16_t>();
    for (size_t i = 0; i < halves.size(); ++i) matrix.values[i] = from_half(view_.dtype, halves[i]);
  }
  return matrix;
}

double TestDropout::factor(int64_t row, int64_t col, int64_t head) const {
  if (probability == 0) return 1;
  const uint32_t draw = dropout_draw(dropout_row_seed(keys[row], kSite, head), col);
  return draw >= arguments().threshold() ? 1 / (1.0 - probability) : 0;
}

void OpTest::SetUp() {
  if (!environment->opened.device) GTEST_SKIP() << environment->opened.skip_reason;
}

Device& OpTest::device() {
  return *environment->opened.device;
}

uint32_t OpTest::random_bits() {
  return mix32(++draws_ * kMix32First);
}

Matrix OpTest::random(DType dtype, int64_t rows, int64_t cols, double scale) {
  Matrix matrix(rows, cols);
  for (double& value : matrix.values) value = round_to(dtype, scale * (random_bits() * 0x1p-31 - 1));
  return matrix;
}

DeviceMatrix OpTest::blank(DType dtype, int64_t rows, int64_t cols, Placement placement) {
  return {device(), dtype, rows, cols, placement};
}

DeviceMatrix OpTest::put(const Matrix& matrix, DType dtype, Placement placement) {
  if (matrix.values.empty()) return {};
  DeviceMatrix result = blank(dtype, matrix.rows, matrix.cols, placement);
  result.write(matrix);
  return result;
}

TestDropout OpTest::make_dropout(float probability, int64_t rows) {
  if (probability == 0) return {};
  std::vector<int32_t> keys(rows);
  for (int32_t& key : keys) key = static_cast<int32_t>(random_bits());
  return {probability, keys, put_row(keys, DType::i32)};
}

double OpTest::exact_sum(const DeviceMatrix& sums, int64_t row) {
  ExactSum sum;
  std::copy_n(sums.read_as<int64_t>().begin() + row * ExactSum::kLimbs, ExactSum::kLimbs, sum.limbs.begin());
  return sum.value();
}

std::string dtype_label(const ::testing::TestParamInfo<DType>& info) {
  return name_of(info.param);
}

}  // namespace weft::test
