#include "whole_model.hpp"

namespace weft {
namespace {

TEST_P(EveryVariant, GradientsMatchFiniteDifferences) {
  expect_finite_differences(spec_, batch_);
}

TEST_P(EveryVariant, OnlyTokensWithAWeightAreInTheLossAndItsGradient) {
  WholeModel whole(spec_, {.limits = {32, 4, 16, true}});
  const double all = whole.loss(batch_, Mode::train);
  MicroBatch others = batch_;
  for (int64_t token = 0; token < batch_.tokens(); ++token) {
    batch_.loss_weights.push_back(token % 3 == 1 ? 0 : 1);
    others.loss_weights.push_back(token % 3 == 1 ? 1 : 0);
  }
  const double rest = whole.loss(others, Mode::train);
  EXPECT_GT(rest, 1);
  EXPECT_NEAR(whole.loss(batch_, Mode::train, true) + rest, all, 1e-4);
  expect_finite_differences(spec_, batch_);

  batch_.loss_weights.assign(batch_.tokens(), 0);
  EXPECT_EQ(whole.loss(batch_, Mode::train, true), 0);
  EXPECT_THAT(whole.gradients, testing::Each(testing::Each(0.0F)));
}

TEST_P(EveryVariant, TheSpecComesBackFromItsJson) {
  const ModelSpec read = spec_from_json(to_json(spec_));
  EXPECT_THAT(model_changes(spec_, read), testing::IsEmpty());
  EXPECT_EQ(WholeModel(read, {.limits = {32, 4, 16}}).loss(batch_, Mode::train),
            WholeModel(spec_, {.limits = {32, 4, 16}}).loss(batch_, Mode::train));
}

// Fresh buffers start as NaN here, gaps included.
TEST_P(EveryVariant, AFreshGradientIsReplacedAndALaterOneAddedTo) {
  WholeModel whole(spec_, {.limits = {32, 4, 16}});
  whole.loss({}, Mode::train, true);
  EXPECT_THAT(whole.gradients, testing::Each(testing::Each(0.0F)));
  whole.loss(batch_, Mode::train, true);
  std::vector<std::vector<float>> twice = whole.gradients;
  whole.accumulates = true;
  whole.loss(batch_, Mode::train, true);
  for (size_t unit = 0; unit < twice.size(); ++unit) {
    for (float& value : twice[unit]) value *= 2;
    EXPECT_THAT(whole.gradients[unit], testing::Pointwise(testing::FloatNear(1e-4F), twice[unit]));
  }
}

TEST_P(EveryVariant, RecomputationAndTheSizeOfUnitsChangeNoBit) {
  spec_.decoder.blocks.push_back(spec_.decoder.blocks.front());
  for (const DType dtype : {DType::f32, DType::bf16}) expect_the_same_bits_whatever_is_kept(spec_, batch_, dtype);
  for (BlockSpec& block : spec_.decoder.blocks) block.mlp.activation = Activation::relu;
  expect_the_same_bits_whatever_is_kept(spec_, batch_, DType::f16);
}

TEST_P(EveryVariant, CheapRecomputationSavesMemory) {
  spec_.decoder.blocks.resize(6, spec_.decoder.blocks.back());
  for (const UnitSize unit_size : {UnitSize::block, UnitSize::sublayer, UnitSize::matrix}) {
    const auto bytes = [&](Recompute recompute) {
      return activation_bytes(
          spec_, {.dtype = DType::bf16, .limits = {256, 4, 64}, .recompute = recompute, .unit_size = unit_size});
    };
    EXPECT_LT(bytes(Recompute::cheap), bytes(Recompute::none));
  }
}

TEST(Model, CheapRecomputationSavesThreeTenthsOfLlama3) {
  const ModelSpec spec = configure_model({"llama", {{"decoder-kv-heads", 8}, {"decoder-ffn-embed-dim", 14336}}},
                                         {.size = 128256, .eos_id = 2, .pad_id = 1}, 8192);
  for (const int64_t length : {2048, 8192}) {
    const auto bytes = [&](Recompute recompute) {
      return activation_bytes(spec, {.dtype = DType::bf16, .limits = {length, 1, length}, .recompute = recompute});
    };
    EXPECT_LE(10 * bytes(Recompute::cheap), 7 * bytes(Recompute::none)) << length;
  }
}

// Hypotheses swap places, one is dropped and another doubled, and the first sentence finishes early.
TEST_P(EveryTranslator, BeamStepsMatchWholePasses) {
  const MicroBatch sources = random_batch({}, {3, 9, 5});
  WholeModel whole(spec_, {.mode = Mode::evaluate, .limits = {32, 8, 16}, .beam_rows = 32});
  WholeModel scorer(spec_, {.mode = Mode::evaluate, .limits = {32, 1, 16}});
  const std::vector<BeamStep> steps{{0, {2, 2, 2}, {0, 1, 2}, {0, 1, 2}, {0, 1, 2, 3}},
                                    {1, {4, 5, 6, 7, 8}, {0, 1, 1, 2, 2}, {0, 1, 2}, {0, 1, 3, 5}},
                                    {2, {9, 10, 11, 12}, {2, 1, 4, 4}, {1, 2}, {0, 2, 4}},
                                    {3, {13, 14}, {3, 2}, {1}, {0, 2}}};
  struct Hypothesis {
    int sentence;
    std::vector<int32_t> tokens;
  };
  const auto loss_of = [&](const Hypothesis& hypothesis, size_t length) {
    const auto source = sources.source.begin() + sources.source_offsets[hypothesis.sentence];
    const int32_t size = sources.source_offsets[hypothesis.sentence + 1] - sources.source_offsets[hypothesis.sentence];
    MicroBatch batch{.inputs = hypothesis.tokens,
                     .targets = hypothesis.tokens,
                     .offsets = {0, static_cast<int32_t>(length)},
                     .source = {source, source + size},
                     .source_offsets = {0, size}};
    std::ranges::rotate(batch.targets, batch.targets.begin() + 1);
    batch.inputs.resize(length);
    batch.targets.resize(length);
    return length > 0 ? scorer.loss(batch, Mode::evaluate) : 0;
  };
  std::vector<Hypothesis> hypotheses{{0}, {1}, {2}};
  whole.model.encode(sources, whole);
  for (const BeamStep& step : steps) {
    const int64_t count = std::ssize(step.tokens);
    std::vector<int32_t> ids(count);
    std::vector<float> scores(2 * count);
    whole.model.decode({{reinterpret_cast<std::byte*>(ids.data()), DType::i32, count, 1, 1},
                        {reinterpret_cast<std::byte*>(scores.data()), DType::f32, count, 2, 2}},
                       step, 1, whole);
    const std::vector<Hypothesis> parents = std::exchange(hypotheses, {});
    for (int64_t h = 0; h < count; ++h) {
      Hypothesis& hypothesis = hypotheses.emplace_back(parents[step.parents[h]]);
      hypothesis.tokens.push_back(step.tokens[h]);
      const size_t length = hypothesis.tokens.size();
      EXPECT_NEAR(-scores[2 * h + 1], loss_of(hypothesis, length) - loss_of(hypothesis, length - 1), 1e-4)
          << length << " " << h;
    }
  }
}

TEST_P(EveryDecoder, DecodingWithTheCacheMatchesAWholePass) {
  const MicroBatch batch = random_batch({70});
  WholeModel whole(spec_, {.mode = Mode::evaluate, .limits = {70, 1, 70}});
  WholeModel decoder(spec_, {.mode = Mode::decode, .limits = {70, 1, 70}});
  const auto prefix_loss = [&](int32_t length) {
    const MicroBatch prefix{{batch.inputs.begin(), batch.inputs.begin() + length},
                            {batch.targets.begin(), batch.targets.begin() + length},
                            {0, length}};
    return whole.loss(prefix, Mode::evaluate);
  };
  int32_t cached = 0;
  for (const int32_t end : {5, 6, 7, 68, 69, 70}) {
    decoder.model.forward({{batch.inputs.begin() + cached, batch.inputs.begin() + end}, {}, {0, end - cached}},
                          Mode::decode, decoder, cached);
    const float* logits = decoder.model.last_logits(decoder).as<float>();
    const double total = std::accumulate(logits, logits + kVocabulary.size, 0.0,
                                         [](double sum, double logit) { return sum + std::exp(logit); });
    EXPECT_NEAR(std::log(total) - logits[batch.targets[end - 1]], prefix_loss(end) - prefix_loss(end - 1), 1e-4) << end;
    cached = end;
  }
}

INSTANTIATE_TEST_SUITE_P(Model, EveryVariant, testing::Range(0, kVariants));
INSTANTIATE_TEST_SUITE_P(Model, EveryDecoder, testing::Range(0, kDecoderVariants));
INSTANTIATE_TEST_SUITE_P(Model, EveryTranslator, testing::Range(kDecoderVariants, kVariants));

TEST(Model, AnEmptyMicroBatchMakesTheSameCalls) {
  WholeModel busy(small("gpt2"), {.limits = {32, 4, 16}});
  WholeModel idle(small("gpt2"), {.limits = {32, 4, 16}});
  busy.loss(random_batch({7}), Mode::train, true);
  EXPECT_EQ(idle.loss({}, Mode::train, true), 0);
  EXPECT_EQ(idle.calls, busy.calls);
  EXPECT_THAT(idle.calls, testing::Contains("submit 2"));
}

TEST(Model, FlopsFollowTheWindow) {
  const auto flops = [](int window, int64_t length) {
    return WholeModel(small("mistral", {{"sliding-window", window}, {"decoder-kv-heads", 2}}), {.limits = {1, 1, 1}})
        .model.flops_per_token(length);
  };
  constexpr double kForEachKey = 6 * 2 * 2 * 20;  // two layers, and two matmuls in each
  EXPECT_EQ(flops(99, 64) - flops(99, 0), kForEachKey * 32);
  EXPECT_EQ(flops(64, 64), flops(99, 64));
  EXPECT_EQ(flops(16, 64) - flops(99, 0), kForEachKey * (16 * 8 + 48 * 16) / 64);
}

TEST(Model, TheLossDoesNotDependOnItsChunks) {
  const std::unique_ptr<Device> device = open_cpu_device(1);
  const ModelSpec spec = small("transformer_lm", {{"decoder-input-dim", 12}, {"decoder-output-dim", 9}});
  const MicroBatch batch = random_batch({150});
  std::vector<std::vector<float>> results;
  for (const int64_t logits_bytes : {1, 1 << 20}) {
    Arena arena(*device);
    Declarations declared;
    const ModelUse use{.limits = {150, 1, 150}};
    Builder buffers(declared, spec.decoder, false, use, arena);
    const Head head(buffers, spec.head, {}, {.logits_bytes = logits_bytes});
    EXPECT_EQ(declared.workload.logits_rows, logits_bytes == 1 ? 64 : 150);
    const auto waves = [&](Tensor tensor) {
      for (int64_t i = 0; i < tensor.size(); ++i) tensor.as<float>()[i] = std::sin(static_cast<float>(i));
      return tensor;
    };
    const auto flat = [&](int unit) {
      return waves(arena.take(Use::weights, DType::f32, 1, declared.parameters.trained().units()[unit].size));
    };
    const Tensor sums = arena.take(Use::scratch, DType::i64, 2, ExactSum::kLimbs);
    device->zero(sums);
    BatchStage stage(*device, arena, {{150, 1, 150}}, 0);
    const DeviceBatch staged = stage.put(batch, Mode::train).target;
    const Pass root{*device, staged, {flat(kRootUnit)}, {flat(kRootUnit), true}};
    const Pass pass{*device, staged, {flat(kHeadUnit)}, {flat(kHeadUnit), true}};
    const Tensor gradient = buffers.take(spec.decoder.width);
    head.loss(root, pass, gradient, waves(buffers.take(spec.decoder.width)), {sums});
    std::vector<float>& result = results.emplace_back(gradient.as<float>(), gradient.as<float>() + gradient.size());
    const Tensor weights = pass.gradients.values;
    result.insert(result.end(), weights.as<float>(), weights.as<float>() + weights.size());
    result.push_back(static_cast<float>(sums.as<ExactSum>()->value() / 150));
  }
  EXPECT_THAT(results[0], testing::Pointwise(testing::FloatNear(2e-3F), results[1]));
}

}  // namespace
}  // namespace weft
