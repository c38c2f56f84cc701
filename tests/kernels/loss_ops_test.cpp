#include <cmath>

#include "activations.hpp"
#include "kernels/exact_sum.hpp"
#include "row_ops.hpp"

namespace weft::test {
namespace {

constexpr double kSlack = 2e-6;

class LossOps : public RowOpTest {
 protected:
  static DeviceMatrix zero_sums() {
    DeviceMatrix sums = blank(DType::i64, 3, ExactSum::kLimbs);
    device().zero(sums);
    return sums;
  }
};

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

TEST_P(LossOps, LossReferenceAgreesWithFiniteDifferences) {
  Matrix logits = random(dtype(), 2, 5, 3);
  const auto loss = [&] { return reference_loss(logits, {4, 1}, 0.1, 1, 0.3); };
  const auto forward = [&] { return Matrix(1, 1, loss().smoothed + loss().z); };
  EXPECT_TRUE(near(loss().gradient, finite_differences(logits, Matrix(1, 1, 1), forward), DType::f32, 1e-8));
}

TEST_P(LossOps, CrossEntropy) {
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

TEST_P(LossOps, CrossEntropyOfCappedLogits) {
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
TEST_P(LossOps, ZLossIsSummedApartAndIsInTheGradient) {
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

TEST_P(LossOps, SoftCap) {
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

TEST_P(LossOps, CrossEntropyReportsLogitsThatAreNotFinite) {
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

WEFT_FOR_EACH_DTYPE(LossOps);

}  // namespace
}  // namespace weft::test
