#include "model/model.hpp"

#include <cmath>
#include <numeric>
#include <random>

#include "core/hash.hpp"
#include "families/family.hpp"
#include "kernels/exact_sum.hpp"
#include "kernels/gpu_sizes.hpp"
#include "support/files.hpp"

namespace weft {
namespace {

constexpr Vocabulary kVocabulary{.size = 23, .eos_id = 2, .pad_id = 1};

// A model on the CPU with all its weights and gradients in plain vectors.
class WholeModel final : public WeightSource, public GradientSink {
 public:
  WholeModel(const ModelSpec& spec, const ModelUse& use) : model(spec, use, *device_, arena_) {
    model.prepare();
    model.take_frozen_weights_from(frozen_source_);
    for (const Unit& unit : model.table().units()) weights.emplace_back(unit.size);
    for (const Unit& unit : model.frozen_table().units()) frozen.emplace_back(unit.size);
    gradients = weights;
    std::mt19937 random(3);
    std::normal_distribution<float> noise(0, 0.1F);
    const auto fill = [&](const ParameterTable& table, std::vector<std::vector<float>>& units) {
      for (const Parameter& parameter : table.parameters()) {
        const std::span<float> values = by_name[parameter.name] = part(units, parameter);
        if (!parameter.is_of_adapter())
          initial_weights(values, parameter, family_of(spec).initializer(spec, parameter), 0, 1);
        for (float& weight : values) weight += noise(random);  // no gain is 1, and no bias 0
      }
    };
    fill(model.frozen_table(), frozen);
    fill(model.table(), weights);
  }

  void copy_weights_from(const WholeModel& other) {
    for (const auto& [name, values] : by_name) std::ranges::copy(other.by_name.at(name), values.begin());
  }

  static std::span<float> part(std::vector<std::vector<float>>& units, const Parameter& parameter) {
    return std::span(units[parameter.unit]).subspan(parameter.elements.begin, parameter.elements.size());
  }

  double loss(const MicroBatch& batch, Mode mode, bool with_gradient = false) {
    std::array<ExactSum, 2> sums;
    const Criterion criterion{
        {reinterpret_cast<std::byte*>(sums.data()), DType::i64, 2, ExactSum::kLimbs, ExactSum::kLimbs},
        mode == Mode::train ? 0.1F : 0};
    model.forward(batch, mode, *this);
    if (with_gradient) {
      model.backward(criterion, *this, *this);
    } else {
      model.score(criterion, *this);
    }
    return sums[0].value();
  }

  void prefetch(int unit) override { calls.push_back(fmt::format("prefetch {}", unit)); }
  ConstTensor acquire(int unit) override { return in_working_type(view("acquire", weights, unit)); }
  UnitGradient open(int unit) override {
    if (!accumulates) std::ranges::fill(gradients[unit], std::nanf(""));
    return {view("open", gradients, unit), !accumulates};
  }
  void submit(int unit) override { calls.push_back(fmt::format("submit {}", unit)); }

 private:
  struct FrozenSource final : WeightSource {
    explicit FrozenSource(WholeModel& owner) : whole(owner) {}
    void prefetch(int unit) override { whole.calls.push_back(fmt::format("frozen_prefetch {}", unit)); }
    ConstTensor acquire(int unit) override {
      return whole.in_working_type(whole.view("frozen_acquire", whole.frozen, unit));
    }
    WholeModel& whole;
  };

  ConstTensor in_working_type(Tensor floats) {
    if (model.workload().dtype == DType::f32) return floats;
    const Tensor narrow = arena_.take(Use::weights, model.workload().dtype, 1, floats.size());
    device_->copy(narrow, floats);
    return narrow;
  }

  Tensor view(const char* call, std::vector<std::vector<float>>& units, int unit) {
    calls.push_back(fmt::format("{} {}", call, unit));
    const int64_t size = std::ssize(units[unit]);
    return {reinterpret_cast<std::byte*>(units[unit].data()), DType::f32, 1, size, size};
  }

  std::unique_ptr<Device> device_ = open_cpu_device(1);
  Arena arena_{*device_};
  FrozenSource frozen_source_{*this};

 public:
  Model model;
  std::vector<std::vector<float>> weights;
  std::vector<std::vector<float>> frozen;
  std::map<std::string, std::span<float>> by_name;
  std::vector<std::vector<float>> gradients;
  std::vector<std::string> calls;
  bool accumulates = false;
};

MicroBatch random_batch(const std::vector<int32_t>& lengths, const std::vector<int32_t>& source_lengths = {}) {
  std::mt19937 random(5);
  MicroBatch batch;
  for (const int32_t length : lengths) batch.offsets.push_back(batch.offsets.back() + length);
  for (int32_t token = 0; token < batch.offsets.back(); ++token) {
    batch.inputs.push_back(static_cast<int32_t>(2 + random() % 21));
    batch.targets.push_back(static_cast<int32_t>(2 + random() % 21));
    batch.dropout_keys.push_back(random());
  }
  for (const int32_t length : source_lengths) batch.source_offsets.push_back(batch.source_offsets.back() + length);
  for (int32_t token = 0; token < batch.source_offsets.back(); ++token) {
    batch.source.push_back(static_cast<int32_t>(2 + random() % 21));
    batch.source_dropout_keys.push_back(random());
  }
  return batch;
}

constexpr int kDecoderVariants = 16;
constexpr int kVariants = 21;

ModelSpec small(const std::string& arch, SpecFlags flags = {}) {
  flags.insert({{"decoder-layers", 2},
                {"decoder-embed-dim", 20},
                {"decoder-ffn-embed-dim", 28},
                {"decoder-attention-heads", 2},
                {"encoder-layers", 2},
                {"encoder-embed-dim", 20},
                {"encoder-ffn-embed-dim", 24},
                {"encoder-attention-heads", 4},
                {"activation-fn", "gelu"},
                {"dropout", 0.1},
                {"attention-dropout", 0.2},
                {"activation-dropout", 0.15}});
  return configure_model({arch, flags}, kVocabulary, 80);
}

// The second block differs from the first in all that a block has.
ModelSpec with_unlike_blocks(ModelSpec spec) {
  spec.decoder.embedding.norm = true;  // or a block with no norm before it would get inputs too small to attend to
  BlockSpec& block = spec.decoder.blocks.at(1);
  block = {!block.pre_norm, !block.biases, {3, 3, 8, {.theta = 50}}, {36, Activation::gelu_tanh, !block.mlp.gated}};
  return spec;
}

// Larger scores give the gains and biases of queries and keys gradients that are large enough to check.
ModelSpec sharpened(ModelSpec spec) {
  for (BlockSpec& block : spec.decoder.blocks) block.attention.score_divisor = 1;
  return spec;
}

// Between them, every branch of the embedding, the sublayers and the head.
std::vector<ModelSpec> variants() {
  const ModelSpec llama =
      small("llama", {{"decoder-embed-dim", 24}, {"decoder-attention-heads", 4}, {"decoder-kv-heads", 2}});
  const auto modern = [](const std::string& arch, SpecFlags flags = {}) {
    flags.insert({{"decoder-kv-heads", arch == "gpt_neox" ? 2 : 1}, {"decoder-head-dim", 8}});
    return small(arch, flags);
  };
  ModelSpec gemma = modern("gemma2", {{"sliding-window", 3}, {"dropout", 0.0}});
  gemma.head.soft_cap = 2;
  gemma.decoder.blocks.front().attention.soft_cap = 1;
  gemma.decoder.blocks.front().biases = true;
  ModelSpec olmo = modern("olmo2");
  olmo.decoder.embedding.norm = olmo.decoder.blocks.front().parallel = olmo.decoder.blocks.back().biases = true;
  return {
      modern("qwen2", {{"dropout", 0.0}, {"rope-scaling", "yarn"}, {"rope-factor", 4.0}}),
      sharpened(modern("qwen3", {{"layernorm-embedding", true}})),
      gemma,
      modern("gemma3", {{"sliding-window", 5}}),
      olmo,
      modern("gpt_neox"),
      sharpened(modern("gpt_neox", {{"dropout", 0.0}, {"layernorm-embedding", true}})),
      small("transformer_lm_gpt3_small"),
      small("gpt2", {{"activation-fn", "gelu_accurate"}}),
      small("transformer_lm", {{"decoder-input-dim", 12}, {"decoder-output-dim", 9}}),  // post-norm and untied
      small("transformer_lm_big", {{"decoder-input-dim", 12},
                                   {"decoder-output-dim", 12},
                                   {"share-decoder-input-output-embed", true},
                                   {"layernorm-embedding", true},
                                   {"decoder-learned-pos", true}}),
      small("transformer_lm_gpt",
            {{"no-token-positional-embeddings", true}, {"no-decoder-final-norm", true}, {"layernorm-embedding", true}}),
      llama,
      with_unlike_blocks(llama),
      small("gpt2", {{"dropout", 0.0}}),  // with no dropout, norms sum the gradients of biases
      with_unlike_blocks(small("gpt2", {{"dropout", 0.0}})),
      small("transformer"),
      small("transformer", {{"dropout", 0.0}, {"decoder-layers", 3}}),
      small("transformer",
            {{"share-all-embeddings", true}, {"decoder-normalize-before", true}, {"encoder-normalize-before", true}}),
      small("transformer", {{"encoder-embed-dim", 28},
                            {"encoder-learned-pos", true},
                            {"encoder-normalize-before", true},
                            {"layernorm-embedding", true},
                            {"share-decoder-input-output-embed", true}}),
      with_unlike_blocks(small("transformer"))};
}

class EveryVariant : public testing::TestWithParam<int> {
 protected:
  ModelSpec spec_ = variants().at(GetParam());
  MicroBatch batch_ = GetParam() < kDecoderVariants ? random_batch({7, 1, 12}) : random_batch({7, 1, 12}, {1, 15, 9});
};
class EveryDecoder : public EveryVariant {};
class EveryTranslator : public EveryVariant {};

// Along a direction that is half the computed gradient, which checks its size, and half random, which checks the rest.
void expect_finite_differences(const ModelSpec& spec, const MicroBatch& batch) {
  WholeModel whole(spec, {.limits = {32, 4, 16, true}});
  whole.loss(batch, Mode::train, true);
  std::mt19937 random(9);
  std::normal_distribution<double> noise;
  for (const Parameter& parameter : whole.model.table().parameters()) {
    const std::span<float> weights = WholeModel::part(whole.weights, parameter);
    const std::span<float> gradient = WholeModel::part(whole.gradients, parameter);
    const std::vector<float> start(weights.begin(), weights.end());
    const double norm = std::sqrt(std::inner_product(gradient.begin(), gradient.end(), gradient.begin(), 0.0));
    std::vector<double> direction(weights.size());
    for (size_t i = 0; i < weights.size(); ++i)
      direction[i] = gradient[i] / (norm + 1e-3) + noise(random) / std::sqrt(weights.size());
    const auto loss_at = [&](double step) {
      for (size_t i = 0; i < weights.size(); ++i) weights[i] = static_cast<float>(start[i] + step * direction[i]);
      return whole.loss(batch, Mode::train);
    };
    const double h = parameter.is_of_adapter() ? 0.002 : 0.01;  // the adapter's scale magnifies a step
    const double measured = (8 * (loss_at(h) - loss_at(-h)) - (loss_at(2 * h) - loss_at(-2 * h))) / (12 * h);
    std::ranges::copy(start, weights.begin());
    const double computed = std::inner_product(direction.begin(), direction.end(), gradient.begin(), 0.0);
    EXPECT_NEAR(computed, measured, 1e-3 * norm + 2e-3) << parameter.name;
    if (!parameter.name.ends_with("k_proj.bias")) {
      EXPECT_GT(norm, 0.05) << parameter.name << " is too small to check";
    }
  }
}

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

// Fails if the calls use a unit that the two buffers of a sharded model would no longer hold.
void expect_two_buffers_suffice(const std::vector<std::string>& calls, const ParameterTable& table) {
  int acquired = 0;
  int prefetched = 0;
  std::vector<int> submitted;
  for (const std::string& call : calls) {
    const int unit = std::stoi(call.substr(call.find(' ')));
    if (call.starts_with("submit")) submitted.push_back(unit);
    if (unit < table.resident_units()) continue;
    if (call.starts_with("prefetch")) prefetched = unit;
    if (call.starts_with("acquire")) acquired = unit;
    if (call.starts_with("acquire") || call.starts_with("open")) {
      EXPECT_EQ(unit, call.starts_with("open") ? acquired : prefetched) << call;
    }
  }
  std::vector<int> descending(table.units().size());
  std::iota(descending.rbegin(), descending.rend(), 0);
  if (table.resident_units() > kHeadUnit) std::rotate(descending.begin(), descending.end() - 2, descending.end() - 1);
  EXPECT_EQ(submitted, descending);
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

void expect_the_same_bits_whatever_is_kept(const ModelSpec& spec, const MicroBatch& batch, DType dtype) {
  const auto result_of = [&](Recompute recompute, UnitSize unit_size) {
    const ModelUse use{.dtype = dtype, .limits = {32, 4, 16}, .recompute = recompute, .unit_size = unit_size};
    WholeModel whole(spec, use);
    std::vector<float> result{static_cast<float>(whole.loss(batch, Mode::train, true))};
    for (const Parameter& parameter : whole.model.table().parameters()) {
      std::ranges::copy(WholeModel::part(whole.gradients, parameter), std::back_inserter(result));
    }
    expect_two_buffers_suffice(whole.calls, whole.model.table());
    WholeModel idle(spec, use);
    idle.loss({}, Mode::train, true);
    EXPECT_EQ(idle.calls, whole.calls);
    return result;
  };
  const std::vector<float> expected = result_of(Recompute::none, UnitSize::block);
  for (const UnitSize unit_size : {UnitSize::block, UnitSize::sublayer, UnitSize::matrix}) {
    for (const Recompute recompute : {Recompute::none, Recompute::cheap, Recompute::blocks}) {
      EXPECT_EQ(result_of(recompute, unit_size), expected);
    }
  }
}

TEST_P(EveryVariant, RecomputationAndTheSizeOfUnitsChangeNoBit) {
  spec_.decoder.blocks.push_back(spec_.decoder.blocks.front());
  for (const DType dtype : {DType::f32, DType::bf16}) expect_the_same_bits_whatever_is_kept(spec_, batch_, dtype);
  for (BlockSpec& block : spec_.decoder.blocks) block.mlp.activation = Activation::relu;
  expect_the_same_bits_whatever_is_kept(spec_, batch_, DType::f16);
}

int64_t activation_bytes(const ModelSpec& spec, const ModelUse& use) {
  Arena counter;
  const std::unique_ptr<Device> gpu = describe_gpu({90, int64_t{80} << 30});
  const Model model(spec, use, *gpu, counter);
  return counter.bytes(Use::activations);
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
    const Head head(buffers, spec.head, {}, logits_bytes);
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
