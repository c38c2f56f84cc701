// Routing, grouped matmuls and the weighted sum of experts.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "activations.hpp"
#include "harness.hpp"

namespace weft::test {
namespace {

constexpr double kSlack = 2e-6;
constexpr Placement kPlacements[] = {Placement::dense, Placement::strided};

Matrix softmax(Matrix x) {
  for (int64_t i = 0; i < x.rows; ++i) {
    double total = 0;
    for (int64_t j = 0; j < x.cols; ++j) total += x(i, j) = std::exp(x(i, j));
    for (int64_t j = 0; j < x.cols; ++j) x(i, j) /= total;
  }
  return x;
}

// Routing by stable sorts.
struct Routes {
  Routes(const Matrix& logits, int64_t active_experts) : active(active_experts), counts(logits.cols) {
    for (int64_t token = 0; token < logits.rows; ++token) {
      std::vector<int32_t> ids(logits.cols);
      std::iota(ids.begin(), ids.end(), 0);
      std::ranges::stable_sort(ids, std::greater{}, [&](int32_t id) { return logits(token, id); });
      experts.insert(experts.end(), ids.begin(), ids.begin() + active);
    }
    std::vector<int32_t> order(experts.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {}, [&](int32_t choice) { return experts[choice]; });
    places.resize(order.size());
    for (const int32_t choice : order) {
      places[choice] = static_cast<int32_t>(tokens.size());
      tokens.push_back(static_cast<int32_t>(choice / active));
      ++counts[experts[choice]];
    }
  }

  Matrix weights(const Matrix& logits, bool renormalises) const {
    const Matrix all = softmax(logits);
    Matrix chosen(logits.rows, active);
    for (int64_t i = 0; i < logits.rows; ++i) {
      double total = 0;
      for (int64_t k = 0; k < active; ++k) total += chosen(i, k) = all(i, experts[i * active + k]);
      for (int64_t k = 0; renormalises && k < active; ++k) chosen(i, k) /= total;
    }
    return chosen;
  }

  Matrix sorted(const Matrix& by_token) const {
    Matrix row(1, std::ssize(places));
    for (size_t choice = 0; choice < places.size(); ++choice) row(0, places[choice]) = by_token.values[choice];
    return row;
  }

  int64_t active;
  std::vector<int32_t> experts, places, tokens;
  std::vector<int64_t> counts;
};

class ExpertOps : public TypedOpTest {
 protected:
  struct Routed {
    Routed(const DeviceMatrix& logits, int64_t active, bool renormalises) {
      const int64_t rows = logits.view().rows;
      for (DeviceMatrix* ids : {&experts, &places}) *ids = blank(DType::i32, rows, active);
      weights = blank(DType::f32, rows, active);
      stats = blank(DType::f32, rows, 2);
      tokens = blank(DType::i32, 1, rows * active);
      sorted_weights = blank(DType::f32, 1, rows * active);
      usage = blank(DType::i64, 2, logits.view().cols);
      routing = {experts, weights, places, stats, tokens, sorted_weights, renormalises};
      device().route(routing, usage, logits);
    }

    DeviceMatrix experts, weights, places, stats, tokens, sorted_weights, usage;
    Routing routing;
  };

  static void expect_routes(const Matrix& logits, int64_t active, bool renormalises, Placement placement) {
    SCOPED_TRACE(fmt::format("{} of {}x{}", active, logits.rows, logits.cols));
    const Routes expected(logits, active);
    const Routed actual(put(logits, dtype(), placement), active, renormalises);
    EXPECT_EQ(actual.experts.read_as<int32_t>(), expected.experts);
    EXPECT_EQ(actual.places.read_as<int32_t>(), expected.places);
    EXPECT_EQ(actual.tokens.read_as<int32_t>(), expected.tokens);
    const Matrix weights = expected.weights(logits, renormalises), all = softmax(logits);
    EXPECT_TRUE(near(actual.weights.read(), weights, DType::f32, kSlack));
    EXPECT_TRUE(near(actual.sorted_weights.read(), expected.sorted(weights), DType::f32, kSlack));
    const std::vector<int64_t> usage = actual.usage.read_as<int64_t>();
    EXPECT_EQ(std::vector(usage.begin(), usage.begin() + logits.cols), expected.counts);
    Matrix sums(1, logits.cols), expected_sums = sums;
    for (int64_t j = 0; j < logits.cols; ++j) {
      sums(0, j) = static_cast<double>(usage[logits.cols + j]) / kProbabilityScale;
      for (int64_t i = 0; i < logits.rows; ++i) expected_sums(0, j) += all(i, j);
    }
    EXPECT_TRUE(near(sums, expected_sums, DType::f32, kSlack));
  }
};

TEST_P(ExpertOps, RoutingChoosesTheLargestLogitsAndSortsByExpert) {
  for (const auto& [tokens, experts, active] :
       {std::tuple{1, 1, 1}, {3, 8, 8}, {700, 8, 2}, {37, 70, 35}, {2, 300, 8}}) {
    for (const Placement placement : kPlacements)
      expect_routes(random(dtype(), tokens, experts, 4), active, placement == Placement::dense, placement);
  }
}

TEST_P(ExpertOps, TiesGoToTheLowerExpertEvenIfThatTakesEveryToken) {
  Matrix logits = random(dtype(), 50, 20, 1.5);
  for (double& value : logits.values) value = std::round(value);
  expect_routes(logits, 3, true, Placement::dense);
  expect_routes(Matrix(300, 8), 1, false, Placement::dense);
}

// After an overflow in fp16 the update is skipped, but until then the places are used as addresses.
TEST_P(ExpertOps, LogitsThatAreNotFiniteSpoilTheWeightsButNotTheSort) {
  Matrix logits = random(dtype(), 4, 5);
  logits(0, 3) = NAN;
  logits(1, 2) = INFINITY;
  for (int64_t j = 0; j < logits.cols; ++j) std::tie(logits(2, j), logits(3, j)) = std::pair(NAN, -INFINITY);
  for (const bool renormalises : {false, true}) {
    const Routed actual(put(logits, dtype()), 2, renormalises);
    EXPECT_TRUE(std::ranges::is_permutation(actual.places.read_as<int32_t>(), std::vector{0, 1, 2, 3, 4, 5, 6, 7}));
    EXPECT_TRUE(std::ranges::is_permutation(actual.tokens.read_as<int32_t>(), std::vector{0, 0, 1, 1, 2, 2, 3, 3}));
    EXPECT_TRUE(std::ranges::all_of(actual.weights.read().values, [](double weight) { return std::isnan(weight); }));
    const std::vector<int64_t> usage = actual.usage.read_as<int64_t>();
    EXPECT_EQ(std::accumulate(usage.begin(), usage.end(), int64_t{0}), 8);
  }
}

TEST_P(ExpertOps, TheLogitsGradientMatchesFiniteDifferences) {
  for (const auto& [tokens, experts, active] : {std::tuple{1, 2, 1}, {11, 8, 2}, {3, 37, 34}}) {
    for (const bool renormalises : {false, true}) {
      SCOPED_TRACE(fmt::format("{} of {}x{}, {}", active, tokens, experts, renormalises));
      Matrix logits = random(dtype(), tokens, experts, 2);
      const Routes routes(logits, active);
      const Matrix d_weights = random(DType::f32, tokens, active), d_probabilities = random(DType::f32, 1, experts);
      Matrix in_every_row(tokens, experts);
      for (int64_t i = 0; i < std::ssize(in_every_row.values); ++i)
        in_every_row.values[i] = d_probabilities(0, i % experts);
      Matrix expected = finite_differences(logits, in_every_row, [&] { return softmax(logits); });
      const Matrix more = finite_differences(logits, d_weights, [&] { return routes.weights(logits, renormalises); });
      std::ranges::transform(expected.values, more.values, expected.values.begin(), std::plus());

      const DeviceMatrix actual = put(logits, dtype(), Placement::strided);
      const Routed routed(actual, active, renormalises);
      const DeviceMatrix at_weights = put(routes.sorted(d_weights), DType::f32),
                         at_all = put(d_probabilities, DType::f32);
      device().route_backward(actual, routed.routing, at_weights, at_all);
      EXPECT_TRUE(near(actual.read(), expected, dtype(), kSlack, 1));
    }
  }
}

// A row of NaN lies between the matrices.
TEST_P(ExpertOps, GroupedMatmulsAndTheirGradients) {
  using Offsets = std::vector<int64_t>;
  for (const auto& [offsets, in, out] : {std::tuple{Offsets{0, 1}, 1, 1},
                                         {Offsets{0, 0, 3, 70, 70, 71, 200, 200}, 45, 83},
                                         {Offsets{0, 0, 300}, 96, 64}}) {
    for (const Placement placement : kPlacements) {
      const int64_t groups = std::ssize(offsets) - 1, rows = offsets.back(), stride = int64_t{out + 1} * in;
      SCOPED_TRACE(fmt::format("{} groups of {}x{}", groups, out, in));
      const Matrix x = random(dtype(), rows, in), dy = random(dtype(), rows, out);
      Matrix stack = random(dtype(), groups * (out + 1), in), y(rows, out), dx(rows, in), gradient(stack.rows, in);
      for (int64_t group = 0; group < groups; ++group) {
        const int64_t first = group * (out + 1);
        for (int64_t j = 0; j < in; ++j) {
          stack(first + out, j) = NAN;
          gradient(first + out, j) = 1;
          for (int64_t n = offsets[group]; n < offsets[group + 1]; ++n) {
            for (int64_t i = 0; i < out; ++i) {
              y(n, i) += x(n, j) * stack(first + i, j);
              dx(n, j) += dy(n, i) * stack(first + i, j);
              gradient(first + i, j) += 2 * dy(n, i) * x(n, j);
            }
          }
        }
      }
      const DeviceMatrix input = put(x, dtype(), placement), upstream = put(dy, dtype(), placement);
      const DeviceMatrix result = blank(dtype(), rows, out, placement), at_x = blank(dtype(), rows, in, placement);
      const DeviceMatrix weights = put(stack, dtype()), sums = put(Matrix(stack.rows, in, 1), DType::f32);
      const GroupWeights matrices{weights.view().first_rows(out), stride};
      const GroupGradients gradients{sums.view().first_rows(out), stride};
      device().grouped_linear(result, input, matrices, offsets);
      device().grouped_input_gradient(at_x, upstream, matrices, offsets);
      for (const bool overwrite : {true, false})
        device().grouped_weight_gradient(gradients, upstream, input, offsets, overwrite);
      device().grouped_weight_gradient(gradients, {}, {}, Offsets(offsets.size()), false);
      EXPECT_TRUE(near(result.read(), y, dtype(), kSlack));
      EXPECT_TRUE(near(at_x.read(), dx, dtype(), kSlack));
      EXPECT_TRUE(near(sums.read(), gradient, DType::f32, kSlack));
    }
  }
}

TEST_P(ExpertOps, WeightedGluBackward) {
  for (const auto& [rows, cols, activation] :
       {std::tuple{1, 1, Activation::gelu}, {9, 37, Activation::gelu_tanh}, {70, 300, Activation::silu}}) {
    for (const Placement placement : kPlacements) {
      const Matrix x = random(dtype(), rows, int64_t{2} * cols, 4), dy = random(dtype(), rows, cols);
      const Matrix weights = random(DType::f32, 1, rows);
      Matrix dx = x, y = dy, d_weights(1, rows);
      for (int64_t i = 0; i < rows; ++i) {
        for (int64_t j = 0; j < cols; ++j) {
          const double opened = activate(activation, x(i, j)), up = x(i, cols + j);
          y(i, j) = weights(0, i) * opened * up;
          d_weights(0, i) += dy(i, j) * opened * up;
          dx(i, j) = dy(i, j) * weights(0, i) * slope(activation, x(i, j)) * up;
          dx(i, cols + j) = dy(i, j) * weights(0, i) * opened;
        }
      }
      const DeviceMatrix wide = put(x, dtype(), placement), narrow = put(dy, dtype(), placement);
      const DeviceMatrix given = put(weights, DType::f32), at_weights = blank(DType::f32, 1, rows);
      device().weighted_glu_backward(wide, narrow, at_weights, given, activation);
      EXPECT_TRUE(near(wide.read(), dx, dtype(), kSlack, 1));
      EXPECT_TRUE(near(narrow.read(), y, dtype(), kSlack, 1));
      EXPECT_TRUE(near(at_weights.read(), d_weights, DType::f32, kSlack, 1));
    }
  }
}

TEST_P(ExpertOps, CombineSumsEachTokensRows) {
  for (const auto& [tokens, cols, active] : {std::tuple{1, 1, 1}, {5, 37, 5}, {130, 96, 2}}) {
    for (const Placement placement : kPlacements) {
      const Routes routes(random(DType::f32, tokens, 6), active);
      const Matrix rows = random(dtype(), std::ssize(routes.places), cols), residual = random(dtype(), tokens, cols);
      const Matrix weights = random(DType::f32, tokens, active);
      const TestDropout dropout = make_dropout(0.3F, tokens);
      Matrix weighted(tokens, cols), plain = residual;
      for (int64_t i = 0; i < tokens; ++i) {
        for (int64_t j = 0; j < cols; ++j) {
          for (int64_t k = 0; k < active; ++k) {
            weighted(i, j) += dropout.factor(i, j) * weights(i, k) * rows(routes.places[i * active + k], j);
            plain(i, j) += rows(routes.places[i * active + k], j);
          }
        }
      }
      DeviceMatrix places = blank(DType::i32, tokens, active);
      places.write_bytes(routes.places.data());
      const DeviceMatrix terms = put(rows, dtype(), placement), given = put(weights, DType::f32);
      const DeviceMatrix y = blank(dtype(), tokens, cols, placement), sum = put(residual, dtype(), placement);
      device().combine(y, {terms, places, given}, dropout.arguments(), {});
      device().combine(sum, {terms, places}, {}, sum);
      EXPECT_TRUE(near(y.read(), weighted, dtype(), kSlack));
      EXPECT_TRUE(near(sum.read(), plain, dtype(), kSlack));
    }
  }
}

WEFT_FOR_EACH_DTYPE(ExpertOps);

}  // namespace
}  // namespace weft::test
