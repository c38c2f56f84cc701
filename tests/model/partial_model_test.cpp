// The passes of models with frozen parameters, and with adapters.

#include "core/hash.hpp"
#include "whole_model.hpp"

namespace weft {
namespace {

// Freezes the parameters whose names satisfy the predicate.
ModelSpec frozen_where(ModelSpec spec, const std::function<bool(const std::string&)>& is_frozen) {
  for (const Parameter& parameter : parameters_of(spec)) {
    if (is_frozen(parameter.name)) spec.tuning.frozen.push_back(parameter.name);
  }
  return spec;
}

// Two random halves, which part gains from biases and k from q, and several ways of leaving out all that is below.
std::vector<ModelSpec> freezings(const ModelSpec& spec) {
  const auto all_but = [&](const std::string& start) {
    return frozen_where(spec, [&](const std::string& name) { return !name.starts_with(start); });
  };
  std::vector<ModelSpec> specs{all_but("decoder.layers.1.fc2"), all_but("decoder.layers.1.self_attn.v_proj"),
                               all_but("decoder.embed_tokens")};
  for (const uint64_t half : {0, 1})
    specs.push_back(frozen_where(spec, [&](const std::string& name) { return hash_bytes(name) % 2 == half; }));
  if (!spec.head.tied) specs.push_back(all_but("decoder.output_projection"));
  if (spec.encoder) specs.insert(specs.end(), {all_but("encoder.layers.1.fc1"), all_but("decoder.layers.")});
  return specs;
}

TEST_P(EveryVariant, FreezingSomeParametersLeavesTheOthersTheirGradients) {
  spec_.decoder.blocks.push_back(spec_.decoder.blocks.front());
  WholeModel whole(spec_, {.limits = {32, 4, 16}});
  const double loss = whole.loss(batch_, Mode::train, true);
  std::map<std::string, std::span<float>> expected;
  for (const Parameter& parameter : whole.model.table().parameters())
    expected[parameter.name] = WholeModel::part(whole.gradients, parameter);
  for (const ModelSpec& spec : freezings(spec_)) {
    for (const bool on_cpu : {false, true}) {
      WholeModel partial(spec, {.limits = {32, 4, 16}, .matmuls_sum_biases = on_cpu});
      partial.copy_weights_from(whole);
      EXPECT_NEAR(partial.loss(batch_, Mode::train, true), loss, 1e-4);
      EXPECT_EQ(partial.model.parameter_count(), whole.model.parameter_count());
      for (const Parameter& parameter : partial.model.table().parameters()) {
        ASSERT_FALSE(spec.tuning.freezes(parameter.name));
        const std::span<float> gradient = WholeModel::part(partial.gradients, parameter);
        for (size_t i = 0; i < gradient.size(); ++i)
          ASSERT_NEAR(gradient[i], expected[parameter.name][i], 1e-4) << parameter.name;
      }
    }
    expect_the_same_bits_whatever_is_kept(spec, batch_, DType::f32);
  }
}

ModelSpec adapted(ModelSpec spec, float dropout, const std::vector<std::string>& modules = {}) {
  const std::vector<std::string> all{"self_attn.q_proj",
                                     "self_attn.k_proj",
                                     "self_attn.v_proj",
                                     "self_attn.out_proj",
                                     "encoder_attn.q_proj",
                                     "encoder_attn.k_proj",
                                     "encoder_attn.v_proj",
                                     "encoder_attn.out_proj",
                                     "gate_proj",
                                     "fc1",
                                     "fc2"};
  spec.tuning = {.rank = 3, .alpha = 7.5, .dropout = dropout};
  for (const std::string& module : modules.empty() ? all : modules) {
    for (const char* stack : {"encoder", "decoder"})
      spec.tuning.targets.push_back(fmt::format("{}.layers.*.{}", stack, module));
  }
  return spec;
}

// Each module by itself, with fused modules, and with columns that have no adapter.
std::vector<ModelSpec> adaptations(const ModelSpec& spec, float dropout) {
  std::vector<ModelSpec> specs{
      adapted(spec, dropout), adapted(spec, dropout),
      adapted(spec, dropout, {"self_attn.q_proj", "self_attn.v_proj", "encoder_attn.v_proj", "fc1"})};
  specs[1].tuning.fuses_attention = true;
  specs[1].tuning.fuses_mlp = std::ranges::all_of(spec.decoder.blocks, [](const BlockSpec& b) { return b.mlp.gated; });
  return specs;
}

TEST_P(EveryVariant, AnAdapterGivesTheLossOfTheMergedWeights) {
  for (const ModelSpec& spec : adaptations(spec_, 0)) {
    WholeModel lora(spec, {.limits = {32, 4, 16}});
    WholeModel merged(spec_, {.limits = {32, 4, 16}});
    merged.copy_weights_from(lora);
    for (std::vector<float>& unit : lora.weights) {
      for (float& weight : unit) weight *= 2;  // so that the adapter counts in every variant
    }
    const double base = merged.loss(batch_, Mode::train);
    for (const auto& [name, matrix] : merged.by_name) {
      const std::string module = name.substr(0, name.rfind('.'));
      if (!name.ends_with(".weight") || !spec.tuning.adapts(module)) continue;
      const std::span<float> a = lora.by_name.at(spec.tuning.a_of(module));
      const std::span<float> b = lora.by_name.at(lora_b(module));
      const size_t inputs = a.size() / 3;
      for (size_t i = 0; i < matrix.size(); ++i) {
        for (size_t r = 0; r < 3; ++r) matrix[i] += 2.5F * b[i / inputs * 3 + r] * a[r * inputs + i % inputs];
      }
    }
    const double loss = merged.loss(batch_, Mode::train);
    EXPECT_NEAR(lora.loss(batch_, Mode::train), loss, 1e-4);
    EXPECT_GT(std::abs(loss - base), 1e-3);
  }
}

TEST_P(EveryVariant, AnAdaptersGradientsMatchFiniteDifferences) {
  for (const float dropout : {0.0F, 0.3F}) {
    for (const ModelSpec& spec : adaptations(spec_, dropout)) expect_finite_differences(spec, batch_);
  }
}

TEST_P(EveryVariant, AnAdaptersDropoutActsOnlyInTraining) {
  WholeModel with(adapted(spec_, 0.3F), {.limits = {32, 4, 16}});
  WholeModel without(adapted(spec_, 0), {.limits = {32, 4, 16}});
  EXPECT_NE(with.loss(batch_, Mode::train), without.loss(batch_, Mode::train));
  EXPECT_EQ(with.loss(batch_, Mode::evaluate), without.loss(batch_, Mode::evaluate));
}

// In 16 bits the adapter's terms take another way, through a buffer of their own.
TEST_P(EveryVariant, AnAdaptersGradientsIn16BitsAreCloseToThoseInFp32) {
  for (const ModelSpec& spec : adaptations(spec_, 0.3F)) {
    WholeModel wide(spec, {.limits = {32, 4, 16}});
    WholeModel narrow(spec, {.dtype = DType::f16, .limits = {32, 4, 16}});
    EXPECT_NEAR(narrow.loss(batch_, Mode::train, true), wide.loss(batch_, Mode::train, true), 0.05);
    for (const Parameter& parameter : wide.model.table().parameters()) {
      const std::span<float> exact = WholeModel::part(wide.gradients, parameter);
      const std::span<float> rounded = WholeModel::part(narrow.gradients, parameter);
      double error = 0;
      for (size_t i = 0; i < exact.size(); ++i) error += std::pow(rounded[i] - exact[i], 2);
      EXPECT_LT(std::sqrt(error / std::inner_product(exact.begin(), exact.end(), exact.begin(), 0.0)), 0.02)
          << parameter.name;
    }
  }
}

TEST_P(EveryVariant, RecomputationChangesNoBitOfAnAdaptersGradient) {
  spec_.decoder.blocks.push_back(spec_.decoder.blocks.front());
  for (const DType dtype : {DType::f32, DType::bf16})
    expect_the_same_bits_whatever_is_kept(adapted(spec_, 0.3F), batch_, dtype);
  for (BlockSpec& block : spec_.decoder.blocks) block.mlp.activation = Activation::relu;
  expect_the_same_bits_whatever_is_kept(adaptations(spec_, 0).back(), batch_, DType::f32);
}

// The residual is 256, where bf16 has steps of 2. The adapter adds 0.25 to a matmul that is spread evenly over a step.
TEST(Model, ASmallAdaptersTermSurvivesALargeResidualInBf16) {
  constexpr int64_t kRows = 64;
  const std::unique_ptr<Device> device = open_cpu_device(1);
  Arena arena(*device);
  const ModelSpec spec = small("llama", {});
  Declarations declared{.parameters = ModelParameters({.rank = 1, .alpha = 1, .targets = {"decoder.layers.*.fc2"}})};
  const ModelUse use{.dtype = DType::bf16, .limits = {kRows, 1, kRows}};
  Builder builder(declared, spec.decoder, false, use, arena);
  const Linear linear(builder, {{"decoder.layers.0.fc2", 1}}, 2, Role::mlp_output);
  declared.adapters.wide = builder.take_own(declared.adapters.width);
  declared.positions.fill(*device);
  const auto tensor = [&](int64_t rows, int64_t cols, const std::function<float(int64_t)>& value) {
    const Tensor wide = arena.take(Use::scratch, DType::f32, rows, cols);
    for (int64_t i = 0; i < wide.size(); ++i) wide.as<float>()[i] = value(i);
    const Tensor narrow = arena.take(Use::scratch, DType::bf16, rows, cols);
    device->copy(narrow, wide);
    return narrow;
  };
  // The matrix takes the first input, and A the second, which is 1.
  const Tensor x = tensor(kRows, 2, [](int64_t i) { return i % 2 == 0 ? static_cast<float>(i) / kRows : 1; });
  const UnitWeights weights{tensor(1, 2 * kUnitAlignment, [](int64_t i) { return i == 0 ? 0.0F : 0.5F; }),
                            tensor(1, kUnitAlignment, [](int64_t i) { return i == 0 ? 1.0F : 0.0F; })};
  DeviceBatch batch;
  batch.tokens = kRows;
  const Tensor y = builder.take_own(1);
  linear.forward({*device, batch, weights}, y, x, {.residual = tensor(kRows, 1, [](int64_t) { return 256.0F; })});
  const Tensor result = arena.take(Use::scratch, DType::f32, kRows, 1);
  device->copy(result, y);
  EXPECT_NEAR(std::accumulate(result.as<float>(), result.as<float>() + kRows, 0.0) / kRows, 257.25, 0.05);
}

TEST(Model, WhatIsBelowTheLowestTrainedParameterKeepsNothingAndHasNoBackwardPass) {
  const auto top_of = [](int layers) {
    const std::string top = fmt::format("decoder.layers.{}.", layers - 1);
    return frozen_where(small("llama", {{"decoder-layers", layers}}),
                        [&](const std::string& name) { return !name.starts_with(top); });
  };
  const ModelUse use{.limits = {32, 4, 16}};
  EXPECT_EQ(activation_bytes(top_of(3), use), activation_bytes(top_of(9), use));
  const auto backward_flops = [&](const ModelSpec& spec) {
    const WholeModel whole(spec, use);
    return whole.model.flops_per_token(16) - whole.model.forward_flops_per_token(16);
  };
  EXPECT_EQ(backward_flops(top_of(3)), backward_flops(top_of(9)));
  WholeModel whole(top_of(9), use);
  whole.loss(random_batch({7}), Mode::train, true);
  EXPECT_EQ(std::ranges::count(whole.calls, "frozen_acquire 5"), 1);
}

}  // namespace
}  // namespace weft
