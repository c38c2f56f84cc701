// Layer norm and dropout, whose backward ops also sum a bias's gradient.
#include <cmath>

#include "row_ops.hpp"

namespace weft::test {
namespace {

constexpr double kSlack = 2e-6;
constexpr float kEpsilon = 1e-3F;

using NormOps = RowOpTest;

TEST_P(NormOps, Dropout) {
  for_each_case([&](int64_t rows, int64_t cols, Placement placement) {
    Matrix expected = random(dtype(), rows, cols);
    const TestDropout dropout = make_dropout(0.3F, rows);
    const DeviceMatrix x = put(expected, dtype(), placement);
    const DeviceMatrix y = blank(dtype(), rows, cols, placement);
    device().dropout(y, x, dropout.arguments());
    device().dropout(x, x, dropout.arguments());
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t j = 0; j < cols; ++j) expected(i, j) *= dropout.factor(i, j);
    }
    EXPECT_TRUE(near(y.read(), expected, dtype(), kSlack));
    EXPECT_TRUE(near(x.read(), expected, dtype(), kSlack));
  });
}

struct Norm {
  Matrix y, stats, dx, gain_gradient, bias_gradient;
};

Norm reference_norm(const Matrix& x, const Matrix& gain, const Matrix& bias, const Matrix& dy) {
  Norm out{x, Matrix(x.rows, 2), x, Matrix(1, x.cols), Matrix(1, x.cols)};
  const auto width = static_cast<double>(x.cols);
  for (int64_t i = 0; i < x.rows; ++i) {
    double mean = 0, variance = 0, mean_gradient = 0, projection = 0;
    for (int64_t j = 0; j < x.cols; ++j) mean += x(i, j) / width;
    for (int64_t j = 0; j < x.cols; ++j) variance += (x(i, j) - mean) * (x(i, j) - mean) / width;
    const double scale = 1 / std::sqrt(variance + kEpsilon);
    const auto unit = [&](int64_t j) { return (x(i, j) - mean) * scale; };
    for (int64_t j = 0; j < x.cols; ++j) {
      out.y(i, j) = unit(j) * gain(0, j) + bias(0, j);
      out.gain_gradient(0, j) += dy(i, j) * unit(j);
      out.bias_gradient(0, j) += dy(i, j);
      mean_gradient += dy(i, j) * gain(0, j) / width;
      projection += dy(i, j) * gain(0, j) * unit(j) / width;
    }
    for (int64_t j = 0; j < x.cols; ++j) {
      out.dx(i, j) = scale * (dy(i, j) * gain(0, j) - mean_gradient - unit(j) * projection);
    }
    out.stats(i, 0) = mean;
    out.stats(i, 1) = scale;
  }
  return out;
}

Matrix plus(Matrix a, const Matrix& b) {
  for (size_t i = 0; i < b.values.size(); ++i) a.values[i] += b.values[i];
  return a;
}

TEST_P(NormOps, NormReferenceAgreesWithFiniteDifferences) {
  Matrix x = random(dtype(), 3, 5), gain = random(dtype(), 1, 5), bias = random(dtype(), 1, 5);
  const Matrix dy = random(dtype(), 3, 5);
  const Norm norm = reference_norm(x, gain, bias, dy);
  const auto forward = [&] { return reference_norm(x, gain, bias, dy).y; };
  EXPECT_TRUE(near(norm.dx, finite_differences(x, dy, forward), DType::f32, 1e-8));
  EXPECT_TRUE(near(norm.gain_gradient, finite_differences(gain, dy, forward), DType::f32, 1e-8));
  EXPECT_TRUE(near(norm.bias_gradient, finite_differences(bias, dy, forward), DType::f32, 1e-8));
}

TEST_P(NormOps, LayerNorm) {
  for_each_case([&](int64_t rows, int64_t cols, Placement placement) {
    const auto place = [&](const Matrix& matrix) { return put(matrix, dtype(), placement); };
    const Matrix x = random(dtype(), rows, cols, 2), dy = random(dtype(), rows, cols);
    const Matrix gain = random(dtype(), 1, cols), bias = random(dtype(), 1, cols);
    const Norm expected = reference_norm(x, gain, bias, dy);
    const DeviceMatrix device_x = place(x), device_gain = place(gain), device_bias = place(bias);
    const DeviceMatrix y = blank(dtype(), rows, cols, placement);
    const DeviceMatrix stats = blank(DType::f32, rows, 2, placement);
    device().layer_norm(y, stats, device_x, {device_gain, device_bias, kEpsilon});
    EXPECT_TRUE(near(y.read(), expected.y, dtype(), kSlack));
    EXPECT_TRUE(near(stats.read(), expected.stats, DType::f32, kSlack));

    enum Result { apart, over_dy, over_residual };
    for (const Result result : {apart, over_dy, over_residual}) {
      const Matrix residual = result == apart ? Matrix() : random(dtype(), rows, cols);
      const Matrix before = random(DType::f32, 1, cols);
      const DeviceMatrix tensors[] = {blank(dtype(), rows, cols, placement), place(dy), place(residual)};
      const DeviceMatrix gradients[] = {put(before, DType::f32, placement), put(before, DType::f32, placement)};
      device().layer_norm_backward(tensors[result], {gradients[0], gradients[1]}, tensors[over_dy], device_x, stats,
                                   {device_gain}, tensors[over_residual]);
      EXPECT_TRUE(near(tensors[result].read(), plus(expected.dx, residual), dtype(), kSlack, 1));
      EXPECT_TRUE(near(gradients[0].read(), plus(expected.gain_gradient, before), DType::f32, kSlack));
      EXPECT_TRUE(near(gradients[1].read(), plus(expected.bias_gradient, before), DType::f32, kSlack));
    }
  });
}

Matrix column_sums(const Matrix& x) {
  Matrix sums(1, x.cols);
  for (int64_t i = 0; i < x.rows; ++i) {
    for (int64_t j = 0; j < x.cols; ++j) sums(0, j) += x(i, j);
  }
  return sums;
}

TEST_P(NormOps, DropoutBackwardSumsABiasGradient) {
  for_each_case([&](int64_t rows, int64_t cols, Placement placement) {
    Matrix expected = random(dtype(), rows, cols);
    const Matrix before = random(DType::f32, 1, cols);
    const TestDropout dropout = make_dropout(0.3F, rows);
    const DeviceMatrix dy = put(expected, dtype(), placement);
    const DeviceMatrix fresh = blank(DType::f32, 1, cols, placement), sums = put(before, DType::f32, placement);
    device().dropout_backward({}, {fresh, {.overwrite = true}}, dy, {});
    EXPECT_TRUE(near(fresh.read(), column_sums(expected), DType::f32, kSlack));
    device().dropout_backward(dy, {sums}, dy, dropout.arguments());
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t j = 0; j < cols; ++j) expected(i, j) *= dropout.factor(i, j);
    }
    EXPECT_TRUE(near(dy.read(), expected, dtype(), kSlack));
    EXPECT_TRUE(near(sums.read(), plus(column_sums(expected), before), DType::f32, kSlack));
  });
}

TEST_P(NormOps, ANormSumsTheBiasGradientOfItsBranch) {
  for_each_case([&](int64_t rows, int64_t cols, Placement placement) {
    const auto place = [&](const Matrix& matrix) { return put(matrix, dtype(), placement); };
    const auto fresh = [&] { return blank(DType::f32, 1, cols, placement); };
    const Matrix x = random(dtype(), rows, cols, 2), dy = random(dtype(), rows, cols);
    const Matrix gain = random(dtype(), 1, cols), residual = random(dtype(), rows, cols);
    const Norm expected = reference_norm(x, gain, gain, dy);
    const DeviceMatrix input = place(x), upstream = place(dy), weights = place(gain), stream = place(residual);
    const DeviceMatrix dx = blank(dtype(), rows, cols, placement), stats = put(expected.stats, DType::f32, placement);

    const DeviceMatrix sums[] = {fresh(), fresh(), fresh()};
    device().layer_norm_backward(dx, {sums[0], sums[1], sums[2], {.overwrite = true}}, upstream, input, stats,
                                 {weights}, {});
    EXPECT_TRUE(near(dx.read(), expected.dx, dtype(), kSlack, 1));
    EXPECT_TRUE(near(sums[0].read(), expected.gain_gradient, DType::f32, kSlack));
    EXPECT_TRUE(near(sums[1].read(), expected.bias_gradient, DType::f32, kSlack));
    EXPECT_TRUE(near(sums[2].read(), column_sums(expected.dx), DType::f32, kSlack, 1));

    const DeviceMatrix apart = fresh(), of_rms = fresh();
    device().dropout_backward({}, {apart, {.overwrite = true}}, stream, {});
    device().rms_norm_backward(dx, {sums[0], {}, of_rms, {.overwrite = true}}, upstream, input, stats, {weights},
                               stream);
    device().layer_norm_backward(stream, {sums[0], sums[1], sums[2], {.overwrite = true}}, upstream, input, stats,
                                 {weights}, stream);
    EXPECT_TRUE(near(stream.read(), plus(expected.dx, residual), dtype(), kSlack, 1));
    EXPECT_TRUE(near(sums[2].read(), column_sums(residual), DType::f32, kSlack));
    EXPECT_EQ(sums[2].read().values, apart.read().values);
    EXPECT_EQ(of_rms.read().values, apart.read().values);
  });
}

// More sums than one launch completes, of unlike shapes.
TEST_P(NormOps, DeferringSumsChangesNoBit) {
  constexpr int64_t kSums = 19;
  std::vector<DeviceMatrix> inputs(kSums);
  for (int64_t i = 0; i < kSums; ++i) inputs[i] = put(random(dtype(), 1 + i * 37 % 150, 1 + i * 13 % 70), dtype());
  const auto sums_of = [&](bool deferred) {
    std::vector<DeviceMatrix> sums(kSums);
    for (int64_t i = 0; i < kSums; ++i) {
      sums[i] = put(Matrix(1, inputs[i].view().cols, 0.5), DType::f32);
      device().dropout_backward({}, {sums[i], {i % 2 == 0, deferred}}, inputs[i], {});
    }
    if (deferred) device().finish_sums();
    std::vector<std::vector<double>> values(kSums);
    for (int64_t i = 0; i < kSums; ++i) values[i] = sums[i].read().values;
    return values;
  };
  const std::vector<std::vector<double>> at_once = sums_of(false);
  EXPECT_EQ(sums_of(true), at_once);
}

// The variance as mean(x^2) - mean(x)^2 would be wrong in its second digit.
TEST_F(OpTest, LayerNormSurvivesALargeMean) {
  Matrix x = random(DType::f32, 2, 96);
  for (double& value : x.values) value = round_to(DType::f32, value + 300);
  const Matrix gain(1, 96, 1), bias(1, 96);
  const DeviceMatrix inputs[] = {put(x, DType::f32), put(gain, DType::f32), put(bias, DType::f32)};
  const DeviceMatrix y = blank(DType::f32, 2, 96), stats = blank(DType::f32, 2, 2);
  device().layer_norm(y, stats, inputs[0], {inputs[1], inputs[2], kEpsilon});
  EXPECT_TRUE(near(y.read(), reference_norm(x, gain, bias, x).y, DType::f32, 2e-4));
}

WEFT_FOR_EACH_DTYPE(NormOps);

}  // namespace
}  // namespace weft::test
