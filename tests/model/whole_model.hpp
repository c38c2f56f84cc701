#pragma once

#include <cmath>
#include <map>
#include <numeric>
#include <random>

#include "families/family.hpp"
#include "kernels/exact_sum.hpp"
#include "kernels/gpu_sizes.hpp"
#include "model/model.hpp"
#include "support/files.hpp"

// Small models of every kind, and the checks of their passes.
namespace weft {

inline constexpr Vocabulary kVocabulary{.size = 23, .eos_id = 2, .pad_id = 1};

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
    std::array<ExactSum, 3> sums;
    experts = {};
    const Criterion criterion{
        .sums = {reinterpret_cast<std::byte*>(sums.data()), DType::i64, 3, ExactSum::kLimbs, ExactSum::kLimbs},
        .label_smoothing = mode == Mode::train ? 0.1F : 0,
        .z_loss = mode == Mode::train ? 0.01F : 0,
        .experts = &experts};
    model.forward(batch, mode, *this);
    if (with_gradient) {
      model.backward(criterion, *this, *this);
    } else {
      model.score(criterion, *this);
    }
    const double balance = mode == Mode::train ? model.spec().decoder.balance_loss * experts.balance_loss.value() : 0;
    return sums[0].value() + sums[2].value() + balance;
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
  ExpertSums experts;  // of the last loss()
  bool accumulates = false;
};

inline MicroBatch random_batch(const std::vector<int32_t>& lengths, const std::vector<int32_t>& source_lengths = {}) {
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

inline constexpr int kDecoderVariants = 16;
inline constexpr int kVariants = 21;

inline ModelSpec small(const std::string& arch, SpecFlags flags = {}) {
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
inline ModelSpec with_unlike_blocks(ModelSpec spec) {
  spec.decoder.embedding.norm = true;  // or a block with no norm before it would get inputs too small to attend to
  BlockSpec& block = spec.decoder.blocks.at(1);
  block = {!block.pre_norm, !block.biases, {3, 3, 8, {.theta = 50}}, {36, Activation::gelu_tanh, !block.mlp.gated}};
  return spec;
}

// Larger scores give the gains and biases of queries and keys gradients that are large enough to check.
inline ModelSpec sharpened(ModelSpec spec) {
  for (BlockSpec& block : spec.decoder.blocks) block.attention.score_divisor = 1;
  return spec;
}

// Between them, every branch of the embedding, the sublayers and the head.
inline std::vector<ModelSpec> variants() {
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
inline void expect_finite_differences(const ModelSpec& spec, const MicroBatch& batch) {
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

// Fails if the calls use a unit that the two buffers of a sharded model would no longer hold.
inline void expect_two_buffers_suffice(const std::vector<std::string>& calls, const ParameterTable& table) {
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

inline void expect_the_same_bits_whatever_is_kept(const ModelSpec& spec, const MicroBatch& batch, DType dtype) {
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

inline int64_t activation_bytes(const ModelSpec& spec, const ModelUse& use) {
  Arena counter;
  const std::unique_ptr<Device> gpu = describe_gpu({90, int64_t{80} << 30});
  const Model model(spec, use, *gpu, counter);
  return counter.bytes(Use::activations);
}

}  // namespace weft
