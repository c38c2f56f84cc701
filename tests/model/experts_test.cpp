// Whole models with experts.

#include "whole_model.hpp"

namespace weft {
namespace {

using testing::Each;
using testing::HasSubstr;

const ModelUse kUse{.limits = {32, 4, 16, true}};

// Of four blocks, the second is dense.
ModelSpec mixture(const ExpertsSpec& experts = {5, 2}) {
  ModelSpec spec = small("llama", {{"decoder-layers", 4}, {"decoder-kv-heads", 1}, {"activation-dropout", 0.0}});
  for (const int layer : {0, 2, 3}) spec.decoder.blocks[layer].experts = experts;
  spec.decoder.balance_loss = 0.5;
  check_spec(spec);
  return spec;
}

ModelSpec frozen_where(ModelSpec spec, const std::string& part, bool is_in_name) {
  for (const Parameter& parameter : parameters_of(spec)) {
    if ((parameter.name.find(part) != std::string::npos) == is_in_name) spec.tuning.frozen.push_back(parameter.name);
  }
  return spec;
}

ModelSpec with_adapter(ModelSpec spec) {
  spec.tuning = {.rank = 3, .targets = {"decoder.layers.*.self_attn.v_proj", "decoder.layers.*.self_attn.out_proj"}};
  return spec;
}

class MixtureModel : public testing::Test {
 protected:
  MicroBatch batch_ = random_batch({7, 1, 12});
};

// With every expert active, no step changes the routing.
TEST_F(MixtureModel, GradientsMatchFiniteDifferences) {
  ModelSpec spec = mixture({2, 2});
  spec.decoder.blocks.pop_back();
  expect_finite_differences(sharpened(spec), batch_);
  expect_finite_differences(with_adapter(spec), batch_);
}

TEST_F(MixtureModel, RecomputationAndTheSizeOfUnitsChangeNoBit) {
  for (const DType dtype : {DType::f32, DType::bf16, DType::f16})
    expect_the_same_bits_whatever_is_kept(mixture(), batch_, dtype);
  expect_the_same_bits_whatever_is_kept(with_adapter(mixture()), batch_, DType::f32);
}

TEST_F(MixtureModel, FreezingSomeParametersLeavesTheOthersTheirGradients) {
  WholeModel whole(mixture(), kUse);
  const double loss = whole.loss(batch_, Mode::train, true);
  std::map<std::string, std::span<float>> expected;
  for (const Parameter& parameter : whole.model.table().parameters())
    expected[parameter.name] = WholeModel::part(whole.gradients, parameter);
  for (const char* part : {".experts.", ".router.", "2.experts.", "3.router."}) {
    for (const bool is_in_name : {false, true}) {
      const ModelSpec spec = frozen_where(mixture(), part, is_in_name);
      WholeModel partial(spec, kUse);
      partial.copy_weights_from(whole);
      EXPECT_EQ(partial.loss(batch_, Mode::train, true), loss);
      for (const Parameter& parameter : partial.model.table().parameters()) {
        EXPECT_TRUE(std::ranges::equal(WholeModel::part(partial.gradients, parameter), expected[parameter.name]))
            << parameter.name;
      }
      expect_the_same_bits_whatever_is_kept(spec, batch_, DType::f32);
    }
  }
  EXPECT_THAT(test::input_error_of([] { parameters_of(frozen_where(mixture(), ".experts.3.", true)); }),
              HasSubstr("Freeze all of a block's experts, or none"));
}

// A router of zeros ties all experts. The buffers are full, and fresh gradients start as NaN.
TEST_F(MixtureModel, EveryTokenMayGoToOneExpert) {
  WholeModel whole(mixture({5, 1, false}), {.limits = {20, 3, 12}});
  for (const auto& [name, values] : whole.by_name) {
    if (name.ends_with("router.weight")) std::ranges::fill(values, 0);
  }
  EXPECT_TRUE(std::isfinite(whole.loss(batch_, Mode::train, true)));
  EXPECT_THAT(whole.experts.load, testing::ElementsAre(20, 0, 0, 0, 0, 20, 0, 0, 0, 0, 20, 0, 0, 0, 0));
  EXPECT_NEAR(whole.experts.balance_loss.value(), 20, 1e-5);
  for (const Parameter& parameter : whole.model.table().parameters()) {
    if (parameter.role != Role::expert_input && parameter.role != Role::expert_output) continue;
    const bool is_zero = std::ranges::all_of(WholeModel::part(whole.gradients, parameter), std::logical_not());
    EXPECT_EQ(is_zero, parameter.name.find(".experts.0.") == std::string::npos) << parameter.name;
  }
}

TEST_F(MixtureModel, AFreshGradientIsReplacedAndALaterOneAddedTo) {
  WholeModel whole(mixture(), kUse);
  whole.loss(batch_, Mode::train, true);
  std::vector<std::vector<float>> twice = whole.gradients;
  whole.accumulates = true;
  whole.loss(batch_, Mode::train, true);
  whole.loss({}, Mode::train, true);
  EXPECT_THAT(whole.experts.load, testing::AllOf(testing::SizeIs(15), Each(0)));
  for (size_t unit = 0; unit < twice.size(); ++unit) {
    for (float& value : twice[unit]) value *= 2;
    EXPECT_THAT(whole.gradients[unit], testing::Pointwise(testing::FloatNear(1e-4F), twice[unit]));
  }
  whole.accumulates = false;
  whole.loss({}, Mode::train, true);
  EXPECT_THAT(whole.gradients, Each(Each(0.0F)));
  batch_.loss_weights.assign(batch_.tokens(), 0);
  EXPECT_EQ(whole.loss(batch_, Mode::train, true), 0);
  EXPECT_THAT(whole.gradients, Each(Each(0.0F)));
}

TEST_F(MixtureModel, EvaluationAndDecodingAgreeWithTraining) {
  const MicroBatch batch = random_batch({9}), prefix{{batch.inputs.begin(), batch.inputs.end() - 1},
                                                     {batch.targets.begin(), batch.targets.end() - 1},
                                                     {0, 8}};
  WholeModel trainer(mixture(), kUse);
  WholeModel scorer(mixture(), {.mode = Mode::evaluate, .limits = {9, 1, 9}});
  WholeModel decoder(mixture(), {.mode = Mode::decode, .limits = {9, 1, 9}});
  const double loss = scorer.loss(batch, Mode::evaluate);
  EXPECT_EQ(trainer.loss(batch, Mode::evaluate), loss);
  decoder.model.forward(prefix, Mode::decode, decoder);
  decoder.model.forward({{batch.inputs.back()}, {}, {0, 1}}, Mode::decode, decoder, 8);
  const float* logits = decoder.model.last_logits(decoder).as<float>();
  const double total = std::accumulate(logits, logits + kVocabulary.size, 0.0,
                                       [](double sum, double logit) { return sum + std::exp(logit); });
  EXPECT_NEAR(std::log(total) - logits[batch.targets.back()], loss - scorer.loss(prefix, Mode::evaluate), 1e-4);
}

TEST_F(MixtureModel, FlopsCountOnlyTheActiveExperts) {
  ModelSpec dense = mixture({});
  for (const int layer : {0, 2, 3}) dense.decoder.blocks[layer].mlp.width *= 2;
  constexpr double kRouters = 6 * 3 * 5 * 20;
  EXPECT_EQ(WholeModel(mixture(), kUse).model.flops_per_token(16),
            WholeModel(dense, kUse).model.flops_per_token(16) + kRouters);
}

TEST_F(MixtureModel, ABlocksExpertsFillAUnitAtOneStride) {
  const WholeModel whole(mixture(), kUse);
  const ParameterTable& table = whole.model.table();
  for (const Parameter& parameter : table.parameters()) {
    const Unit& unit = table.units()[parameter.unit];
    const size_t at = parameter.name.find(".experts.");
    ASSERT_EQ(unit.experts, at != std::string::npos ? 5 : 0) << parameter.name;
    if (unit.experts == 0) continue;
    for (const int64_t element : {parameter.elements.begin, parameter.elements.end - 1})
      EXPECT_EQ(element / unit.expert_stride(), std::stoi(parameter.name.substr(at + 9))) << parameter.name;
  }
}

TEST_F(MixtureModel, TheSpecIsStoredAndChecked) {
  const ModelSpec spec = mixture({5, 3, false}), read = spec_from_json(to_json(spec));
  EXPECT_EQ(read.decoder.blocks, spec.decoder.blocks);
  EXPECT_EQ(read.decoder.balance_loss, 0.5);
  EXPECT_EQ(format_version(spec), 5);
  EXPECT_EQ(format_version(mixture({})), 1);
  EXPECT_THAT(model_changes(mixture(), mixture({6, 2})), testing::ElementsAre("--experts was 5, now 6"));
  EXPECT_THAT(test::input_error_of([] { mixture({2, 3}); }), HasSubstr("--active-experts 3 is more than --experts 2"));
  EXPECT_THAT(test::input_error_of([] { small("llama", {{"experts", 4}}); }), HasSubstr("--experts needs"));
  EXPECT_THAT(test::input_error_of([] { adopt_model(mixture(), {{"activation-dropout", 0.1}}, 16, "it"); }),
              HasSubstr("experts have no --activation-dropout"));
}

}  // namespace
}  // namespace weft
