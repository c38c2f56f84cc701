// Two layers of experts and their balancing loss, against a token-by-token reference in fp64.

#include "model/layers/experts.hpp"
#include "whole_model.hpp"

namespace weft {
namespace {

using Vector = std::vector<double>;

constexpr int64_t kTokens = 9, kScored = 7, kWidth = 6, kInner = 5, kExperts = 5, kActive = 2, kLayers = 2;
constexpr double kCoefficient = 0.7;

Vector times(const Vector& matrix, std::span<const double> x) {
  Vector y(matrix.size() / x.size());
  for (size_t i = 0; i < matrix.size(); ++i) y[i / x.size()] += matrix[i] * x[i % x.size()];
  return y;
}

// Both layers read "x", and the loss is the sum of their outputs times "dy", plus the balancing loss.
struct Reference {
  Reference(const std::map<std::string, Vector>& values, bool renormalises) {
    Vector counts(kExperts), probabilities(kExperts);
    for (int64_t layer = 0; layer < kLayers; ++layer) {
      const auto weights = [&](const std::string& name) { return values.at(fmt::format("{}.{}.weight", layer, name)); };
      for (int64_t token = 0; token < kTokens; ++token) {
        const auto x = std::span(values.at("x")).subspan(token * kWidth, kWidth);
        Vector p = times(weights("router"), x);
        for (double& each : p) each = std::exp(each);
        const double total = std::accumulate(p.begin(), p.end(), 0.0);
        for (int64_t expert = 0; expert < kExperts; ++expert) probabilities[expert] += p[expert] /= total;
        std::array<int64_t, kExperts> best{0, 1, 2, 3, 4};
        std::ranges::stable_sort(best, std::greater{}, [&](int64_t expert) { return p[expert]; });
        for (const int64_t expert : std::span(best).first(kActive)) {
          const auto matrix = [&](const char* name) { return weights(fmt::format("experts.{}.{}", expert, name)); };
          Vector inner = times(matrix("fc1"), x);
          const Vector gate = times(matrix("gate_proj"), x);
          for (int64_t i = 0; i < kInner; ++i) inner[i] *= gate[i] / (1 + std::exp(-gate[i]));
          const Vector result = times(matrix("fc2"), inner);
          const double weight = p[expert] / (renormalises ? p[best[0]] + p[best[1]] : 1);
          for (int64_t i = 0; i < kWidth; ++i) y[token * kWidth + i] += weight * result[i];
          ++counts[expert];
          ++load[layer * kExperts + expert];
        }
      }
    }
    balance = kExperts * times(counts, probabilities).front() / std::pow(kLayers * kTokens, 2);
    loss = times(y, values.at("dy")).front() + kCoefficient * kScored * balance;
  }

  Vector y = Vector(kTokens * kWidth);
  std::vector<int64_t> load = std::vector<int64_t>(kLayers * kExperts);
  double balance = 0;
  double loss = 0;
};

void expect_like_the_reference(bool renormalises, bool has_favourites) {
  const BlockSpec block{
      .biases = false, .mlp = {.width = kInner, .gated = true}, .experts = {kExperts, kActive, renormalises}};
  const StackSpec stack{
      .width = kWidth, .blocks = {block, block}, .balance_loss = kCoefficient, .balance_over = BalanceOver::model};
  const std::unique_ptr<Device> device = open_cpu_device(2);
  Arena arena(*device);
  Declarations declared;
  const ModelUse use{.limits = {kTokens, 1, kTokens}};
  Builder builder(declared, stack, false, use, arena);
  std::vector<std::unique_ptr<Experts>> layers;
  for (int64_t layer = 0; layer < kLayers; ++layer) {
    declared.parameters.add_unit("block");
    layers.push_back(std::make_unique<Experts>(builder, block, Branch::Place{std::to_string(layer), layer, 0}));
  }
  ExpertUsage usage(stack, *device, arena);
  const Context context{.scratch = take_scratch(builder, {}), .expert_usage = &usage};

  const ParameterTable& table = declared.parameters.trained();
  std::vector<Tensor> weights, gradients;
  for (const Unit& unit : table.units()) {
    weights.push_back(arena.take(Use::weights, DType::f32, 1, unit.size));
    gradients.push_back(arena.take(Use::gradients, DType::f32, 1, unit.size));
    std::fill_n(gradients.back().as<float>(), unit.size, std::nanf(""));
  }
  std::map<std::string, Vector> values;
  std::mt19937 random(1);
  const auto fill = [&](const std::string& name, Tensor tensor) {
    const std::span floats(tensor.as<float>(), tensor.size());
    for (float& value : floats) value = static_cast<float>(random() % 2001) / 1000 - 1;
    // Then every token's first input is 1, and tells the router to take experts 1 and 3.
    for (int64_t row = 0; has_favourites && row < tensor.size() / kWidth; ++row) {
      if (name == "x") floats[row * kWidth] = 1;
      if (name.ends_with("router.weight")) floats[row * kWidth] = row % 2 == 1 ? 7 : 0;
    }
    values[name].assign(floats.begin(), floats.end());
    return tensor;
  };
  for (const Parameter& each : table.parameters()) fill(each.name, weights[each.unit].flat(each.elements));
  const Tensor x = fill("x", builder.take_own(kWidth)), dy = fill("dy", builder.take_own(kWidth));
  const Tensor y = builder.take_own(kWidth), dx = builder.take_own(kWidth);

  const DeviceBatch batch{.tokens = kTokens, .targets = {.rows = 1, .cols = kScored}};
  const auto pass = [&](int64_t unit) { return Pass(*device, batch, {weights[unit]}, {gradients[unit], true}); };
  for (int64_t layer = 0; layer < kLayers; ++layer) {
    device->copy(layers[layer]->kept_input(), x);
    layers[layer]->forward_input(pass(2 * layer + 1), x, context);
    layers[layer]->forward_output(pass(2 * layer + 2), y, {.residual = layer > 0 ? y : Tensor{}}, context);
  }
  ExpertSums sums;
  usage.finish(batch, nullptr, &sums, 1);
  for (int64_t layer = 0; layer < kLayers; ++layer) {
    layers[layer]->backward_output(pass(2 * layer + 2), dy, context);
    layers[layer]->backward_input(pass(2 * layer + 1), dx, x, {.residual = layer > 0 ? dx : Tensor{}}, context);
  }

  const Reference expected(values, renormalises);
  EXPECT_THAT(Vector(y.as<float>(), y.as<float>() + y.size()),
              testing::Pointwise(testing::DoubleNear(1e-5), expected.y));
  EXPECT_NEAR(sums.balance_loss.value() / kScored, expected.balance, 1e-6);
  EXPECT_EQ(sums.load, expected.load);
  if (has_favourites) {
    EXPECT_THAT(sums.load, testing::ElementsAre(0, kTokens, 0, kTokens, 0, 0, kTokens, 0, kTokens, 0));
  }
  const auto expect_gradient = [&](const std::string& name, ConstTensor gradient) {
    constexpr double kStep = 1e-6;
    for (int64_t i = 0; i < gradient.size(); ++i) {
      double& value = values[name][i];
      const double centre = std::exchange(value, value + kStep), above = Reference(values, renormalises).loss;
      value = centre - kStep;
      const double measured = (above - Reference(values, renormalises).loss) / (2 * kStep);
      value = centre;
      ASSERT_NEAR(gradient.as<float>()[i], measured, 2e-5) << name << " at " << i;
    }
  };
  expect_gradient("x", dx);
  for (const Parameter& each : table.parameters()) expect_gradient(each.name, gradients[each.unit].flat(each.elements));
}

TEST(ExpertLayer, FollowsTheReference) {
  for (const bool renormalises : {false, true}) expect_like_the_reference(renormalises, false);
}

TEST(ExpertLayer, FollowsItWhenEveryTokenTakesTheSameExperts) {
  expect_like_the_reference(true, true);
}

}  // namespace
}  // namespace weft
