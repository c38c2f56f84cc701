// The ops that work token by token: dropout, layer norm, embeddings and the loss.
#include <cmath>
#include <numeric>

#include "activations.hpp"
#include "harness.hpp"
#include "kernels/exact_sum.hpp"

namespace weft::test {
namespace {

constexpr double kSlack = 2e-6;
constexpr float kEpsilon = 1e-3F;

class RowOps : public TypedOpTest {
 protected:
  static void for_each_case(const std::function<void(int64_t rows, int64_t cols, Placement)>& check) {
    for (const auto& [rows, cols] : {std::pair{1, 1}, {3, 7}, {1, 64}, {67, 130}, {33, 768}, {2, 4099}}) {
      for (const Placement placement : {Placement::dense, Placement::strided}) {
        SCOPED_TRACE(fmt::format("{}x{}, placement {}", rows, cols, static_cast<int>(placement)));
        check(rows, cols, placement);
      }
    }
  }

  std::vector<int32_t> random_ids(int64_t count, int64_t limit) {
    std::vector<int32_t> ids(count);
    for (int32_t& id : ids) id = static_cast<int32_t>(random_bits() % limit);
    return ids;
  }

  static DeviceMatrix zero_sums() {
    DeviceMatrix sums = blank(DType::i64, 3, ExactSum::kLimbs);
    device().zero(sums);
    return sums;
  }
};

TEST_P(RowOps, Dropout) {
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

TEST_P(RowOps, NormReferenceAgreesWithFiniteDifferences) {
  Matrix x = random(dtype(), 3, 5), gain = random(dtype(), 1, 5), bias = random(dtype(), 1, 5);
  const Matrix dy = random(dtype(), 3, 5);
  const Norm norm = reference_norm(x, gain, bias, dy);
  const auto forward = [&] { return reference_norm(x, gain, bias, dy).y; };
  EXPECT_TRUE(near(norm.dx, finite_differences(x, dy, forward), DType::f32, 1e-8));
  EXPECT_TRUE(near(norm.gain_gradient, finite_differences(gain, dy, forward), DType::f32, 1e-8));
  EXPECT_TRUE(near(norm.bias_gradient, finite_differences(bias, dy, forward), DType::f32, 1e-8));
}

TEST_P(RowOps, LayerNorm) {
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

TEST_P(RowOps, DropoutBackwardSumsABiasGradient) {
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

TEST_P(RowOps, ANormSumsTheBiasGradientOfItsBranch) {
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
TEST_P(RowOps, DeferringSumsChangesNoBit) {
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

TEST_P(RowOps, Embed) {
  for_each_case([&](int64_t rows, int64_t cols, Placement placement) {
    for (const DType position_type : {dtype(), DType::f32, DType::i32}) {  // i32 stands for no positions
      const bool positioned = position_type != DType::i32;
      const Matrix tokens = random(dtype(), 11, cols);
      const Matrix positions = positioned ? random(position_type, 5, cols) : Matrix();
      const std::vector<int32_t> ids = random_ids(rows, 11), places = random_ids(rows, 5);
      const TestDropout dropout = make_dropout(position_type == dtype() ? 0.2F : 0, rows);
      const DeviceMatrix inputs[] = {put(tokens, dtype(), placement), put_row(ids, DType::i32),
                                     put(positions, position_type, placement),
                                     positioned ? put_row(places, DType::i32) : DeviceMatrix()};
      const DeviceMatrix y = blank(dtype(), rows, cols, placement);
      device().embed(y, {inputs[0], inputs[1], 2.5F}, {inputs[2], inputs[3], 0.75F}, dropout.arguments());
      Matrix expected(rows, cols);
      for (int64_t i = 0; i < rows; ++i) {
        for (int64_t j = 0; j < cols; ++j) {
          const double position = positioned ? 0.75 * positions(places[i], j) : 0;
          expected(i, j) = (2.5 * tokens(ids[i], j) + position) * dropout.factor(i, j);
        }
      }
      EXPECT_TRUE(near(y.read(), expected, dtype(), kSlack));
    }
  });
}

TEST_P(RowOps, EmbedBackward) {
  for_each_case([&](int64_t rows, int64_t cols, Placement placement) {
    for (const auto& [vocabulary, skipped] : {std::pair{1, -1}, {7, 3}}) {
      const std::vector<int32_t> ids = random_ids(rows, vocabulary);
      std::vector<int32_t> order(rows);
      std::iota(order.begin(), order.end(), 0);
      std::sort(order.begin(), order.end(), [&](int a, int b) { return std::pair(ids[a], a) < std::pair(ids[b], b); });
      const Matrix dy = random(dtype(), rows, cols);
      Matrix expected = random(DType::f32, vocabulary + 1, cols);
      const DeviceMatrix gradient = put(expected, DType::f32, placement);
      const DeviceMatrix inputs[] = {put(dy, dtype(), placement), put_row(ids, DType::i32), put_row(order, DType::i32)};
      device().embed_backward(gradient, inputs[0], {inputs[1], inputs[2], 1.5F, skipped});
      for (int64_t i = 0; i < rows; ++i) {
        for (int64_t j = 0; j < cols; ++j) expected(ids[i], j) += ids[i] == skipped ? 0 : 1.5 * dy(i, j);
      }
      EXPECT_TRUE(near(gradient.read(), expected, DType::f32, kSlack));
    }
  });
}

struct Loss {
  double smoothed = 0;
  double plain = 0;
  Matrix gradient;
  double z = 0;
};

Loss reference_loss(const Matrix& logits, const std::vector<int32_t>& targets, double smoothing, double scale,
                    double z_weight = 0) {
  Loss loss{0, 0, logits};
  for (int64_t i = 0; i < logits.rows; ++i) {
    double total = 0;
    for (int64_t j = 0; j < logits.cols; ++j) total += std::exp(logits(i, j));
    const double log_total = std::log(total);
    for (int64_t j = 0; j < logits.cols; ++j) {
      const double weight = j == targets[i] ? 1 - smoothing : smoothing / static_cast<double>(logits.cols - 1);
      loss.smoothed += weight * (log_total - logits(i, j));
      const double softmax = std::exp(logits(i, j) - log_total);
      loss.gradient(i, j) = scale * (softmax - weight + 2 * z_weight * log_total * softmax);
    }
    loss.z += z_weight * log_total * log_total;
    loss.plain += log_total - logits(i, targets[i]);
  }
  return loss;
}

TEST_P(RowOps, LossReferenceAgreesWithFiniteDifferences) {
  Matrix logits = random(dtype(), 2, 5, 3);
  const auto loss = [&] { return reference_loss(logits, {4, 1}, 0.1, 1, 0.3); };
  const auto forward = [&] { return Matrix(1, 1, loss().smoothed + loss().z); };
  EXPECT_TRUE(near(loss().gradient, finite_differences(logits, Matrix(1, 1, 1), forward), DType::f32, 1e-8));
}

TEST_P(RowOps, CrossEntropy) {
  struct Case {
    int64_t rows;
    int64_t cols;
    double magnitude;
  };
  for (const auto [rows, cols, magnitude] : {Case{1, 2, 1}, {5, 7, 3}, {40, 264, 8}, {4, 33, 200}, {3, 50257, 6}}) {
    for (const float smoothing : {0.0F, 0.1F}) {
      SCOPED_TRACE(fmt::format("{}x{}, smoothing {}", rows, cols, smoothing));
      const Matrix logits = random(dtype(), rows, cols, magnitude);
      std::vector<int32_t> targets = random_ids(rows, cols);
      targets.front() = 0;
      targets.back() = static_cast<int32_t>(cols - 1);
      const Loss expected = reference_loss(logits, targets, smoothing, 64);
      const DeviceMatrix device_logits = put(logits, dtype(), smoothing > 0 ? Placement::strided : Placement::dense);
      const DeviceMatrix device_targets = put_row(targets, DType::i32);
      const DeviceMatrix sums = zero_sums();

      device().cross_entropy(sums, device_logits, {device_targets, smoothing});
      EXPECT_TRUE(device_logits.read().values == logits.values);
      device().cross_entropy(sums, device_logits, {device_targets, smoothing, true, 64});
      EXPECT_NEAR(exact_sum(sums, 0) / 2, expected.smoothed, kSlack * expected.smoothed);
      EXPECT_NEAR(exact_sum(sums, 1) / 2, expected.plain, kSlack * expected.plain);
      // A large vocabulary's probabilities are all tiny, and the slack must be smaller still.
      EXPECT_TRUE(near(device_logits.read(), expected.gradient, dtype(), cols > 1000 ? 1e-7 : kSlack * magnitude));
    }
  }
}

TEST_P(RowOps, CrossEntropyOfCappedLogits) {
  for (const auto& [rows, cols, magnitude, cap] :
       {std::tuple{5, 7, 3, 2.0F}, {40, 264, 8, 30.0F}, {4, 33, 200, 30.0F}, {3, 50257, 6, 4.0F}}) {
    SCOPED_TRACE(fmt::format("{}x{}", rows, cols));
    const Matrix logits = random(dtype(), rows, cols, magnitude);
    Matrix bent = logits;
    for (double& value : bent.values) value = capped(value, cap);
    const std::vector<int32_t> targets = random_ids(rows, cols);
    Loss expected = reference_loss(bent, targets, 0.1F, 64);
    for (size_t i = 0; i < logits.values.size(); ++i) {
      expected.gradient.values[i] /= std::pow(std::cosh(logits.values[i] / cap), 2);
    }
    const DeviceMatrix device_logits = put(logits, dtype(), Placement::strided), sums = zero_sums();
    const DeviceMatrix device_targets = put_row(targets, DType::i32);
    device().cross_entropy(sums, device_logits, {.targets = device_targets, .label_smoothing = 0.1F, .soft_cap = cap});
    EXPECT_TRUE(device_logits.read().values == logits.values);
    device().cross_entropy(sums, device_logits, {device_targets, 0.1F, true, 64, cap});
    EXPECT_NEAR(exact_sum(sums, 0) / 2, expected.smoothed, kSlack * expected.smoothed);
    EXPECT_NEAR(exact_sum(sums, 1) / 2, expected.plain, kSlack * expected.plain);
    EXPECT_TRUE(near(device_logits.read(), expected.gradient, dtype(), kSlack, 64));
  }
}

// The negative shifts put log(Z) below 0, where the z-loss pushes the logits up.
TEST_P(RowOps, ZLossIsSummedApartAndIsInTheGradient) {
  constexpr float kWeight = 0.02F;
  for (const auto& [rows, cols, shift, cap] :
       {std::tuple{5, 7, 0, 0.0F}, {40, 264, -40, 0.0F}, {40, 264, 8, 6.0F}, {3, 50257, 4, 0.0F}}) {
    SCOPED_TRACE(fmt::format("{}x{} about {}", rows, cols, shift));
    Matrix logits = random(dtype(), rows, cols, 3);
    for (double& value : logits.values) value += shift;
    const DeviceMatrix device_logits = put(logits, dtype(), Placement::strided), sums = zero_sums();
    logits = device_logits.read();
    Matrix bent = logits;
    for (double& value : bent.values) value = cap > 0 ? capped(value, cap) : value;
    const std::vector<int32_t> targets = random_ids(rows, cols);
    Loss expected = reference_loss(bent, targets, 0.1F, 64, kWeight);
    for (size_t i = 0; cap > 0 && i < logits.values.size(); ++i)
      expected.gradient.values[i] *= 1 - std::pow(bent.values[i] / cap, 2);

    const DeviceMatrix device_targets = put_row(targets, DType::i32), without = zero_sums();
    device().cross_entropy(without, device_logits, {device_targets, 0.1F, false, 64, cap});
    device().cross_entropy(sums, device_logits, {device_targets, 0.1F, true, 64, cap, kWeight});
    EXPECT_EQ(exact_sum(sums, 0), exact_sum(without, 0));
    EXPECT_EQ(exact_sum(sums, 1), exact_sum(without, 1));
    EXPECT_EQ(exact_sum(without, 2), 0);
    EXPECT_NEAR(exact_sum(sums, 2), expected.z, kSlack * expected.z);
    EXPECT_TRUE(near(device_logits.read(), expected.gradient, dtype(), cols > 1000 ? 1e-7 : kSlack, cap > 0 ? 64 : 0));
  }
}

TEST_P(RowOps, SoftCap) {
  for (const double magnitude : {1.0, 40.0, 6e4}) {
    Matrix expected = random(dtype(), 3, 1029, magnitude);
    const DeviceMatrix x = put(expected, dtype(), Placement::strided);
    device().soft_cap(x, 30);
    for (double& value : expected.values) value = capped(value, 30);
    EXPECT_TRUE(near(x.read(), expected, dtype(), 1e-6, dtype() == DType::f32 ? 0 : 30)) << magnitude;
  }
  const DeviceMatrix poisoned = put(Matrix(1, 1, std::nan("")), dtype());
  device().soft_cap(poisoned, 30);
  EXPECT_TRUE(std::isnan(poisoned.read()(0, 0)));
}

TEST_P(RowOps, CrossEntropyReportsLogitsThatAreNotFinite) {
  const DeviceMatrix targets = put_row<int32_t>({3}, DType::i32);
  for (const double poison : {std::nan(""), HUGE_VAL}) {
    for (const int64_t col : {0, 3, 40}) {
      Matrix logits = random(dtype(), 1, 41);
      logits(0, col) = poison;
      const DeviceMatrix device_logits = put(logits, dtype()), sums = zero_sums();
      device().cross_entropy(sums, device_logits, {targets});
      EXPECT_TRUE(std::isnan(exact_sum(sums, 0)) && std::isnan(exact_sum(sums, 1))) << poison << " at " << col;
    }
  }
}

WEFT_FOR_EACH_DTYPE(RowOps);

}  // namespace
}  // namespace weft::test
