// Only tokens that count in the loss reach the vocabulary's matmuls. tests/train/conversations_test has the GPU's
// count.

#include <map>
#include <numeric>
#include <random>

#include "families/family.hpp"
#include "kernels/cpu/cpu_device.hpp"
#include "kernels/exact_sum.hpp"
#include "model/model.hpp"
#include "support/files.hpp"

namespace weft {
namespace {

constexpr int32_t kIds = 23;
constexpr int32_t kTokens = 30;

// Counts the rows that meet the vocabulary, and computes no matmul.
class CountingDevice final : public cpu::CpuDevice {
 public:
  CountingDevice() : CpuDevice(1) {}

  void linear(Tensor y, ConstTensor, LinearWeights, const Epilogue&) override {
    count(0, y);
    chunk_ = y.data;
  }
  void linear_input_gradient(Tensor, ConstTensor dy, ConstTensor, const Epilogue&) override { count(1, dy); }
  void linear_weight_gradient(LinearGradients, ConstTensor dy, ConstTensor) override { count(2, dy); }
  void cross_entropy(Tensor sums, Tensor logits, const CrossEntropy& loss) override {
    count(3, logits);
    const int64_t first = (logits.data - chunk_) / (logits.stride * size_of(logits.dtype));
    for (int64_t n = 0; n < logits.rows; ++n) added[sums.data].emplace_back(loss.targets.as<int32_t>()[n], first + n);
  }

  std::array<int64_t, 4> rows{};
  std::map<std::byte*, std::vector<std::pair<int64_t, int64_t>>> added;  // by sum: targets, and their rows of logits

 private:
  void count(int op, ConstTensor logits) { rows.at(op) += logits.cols == kIds ? logits.rows : 0; }

  std::byte* chunk_ = nullptr;
};

// Takes the loss of a micro-batch whose last `scored` tokens count, and whose targets are their places.
void take_loss(Device& device, int32_t tokens, int64_t scored, const LossParts& parts = {}) {
  const ModelSpec spec =
      configure_model({"llama", {{"decoder-embed-dim", 16}, {"decoder-attention-heads", 2}, {"decoder-kv-heads", 2}}},
                      {.size = kIds}, tokens);
  Arena arena(device);
  Declarations declared;
  const ModelUse use{.limits = {tokens, 1, tokens, true}};
  Builder buffers(declared, spec.decoder, false, use, arena);
  HeadSpec untied = spec.head;
  untied.tied = false;
  const Head head(buffers, untied, {}, {.logits_bytes = 1});  // so logits come in chunks of 64 rows
  const auto zeros = [&](DType dtype, int64_t rows, int64_t cols) {
    const Tensor tensor = arena.take(Use::scratch, dtype, rows, cols);
    device.zero(tensor);
    return tensor;
  };
  MicroBatch batch{std::vector(tokens, 1), std::vector(tokens, 0), {0, tokens}, std::vector(tokens, 0U)};
  std::iota(batch.targets.begin(), batch.targets.end(), 0);
  batch.loss_weights.resize(tokens - scored, 0);
  batch.loss_weights.resize(tokens, 1);
  BatchStage stage(device, arena, {use.limits}, 0);
  const DeviceBatch staged = stage.put(batch, Mode::train).target;
  const auto through = [&](int unit) {
    const int64_t size = declared.parameters.trained().units()[unit].size;
    return Pass{device, staged, {zeros(DType::f32, 1, size)}, {zeros(DType::f32, 1, size), true}};
  };
  head.loss(through(kRootUnit), through(kHeadUnit), zeros(DType::f32, tokens, 16), zeros(DType::f32, tokens, 16),
            {.sums = zeros(DType::i64, 2, ExactSum::kLimbs), .parts = parts});
}

TEST(ScoredHead, OnlyScoredRowsMeetTheVocabulary) {
  for (const int64_t scored : {0, 7, kTokens}) {
    CountingDevice device;
    take_loss(device, kTokens, scored);
    EXPECT_THAT(device.rows, testing::Each(scored));
  }
}

TEST(ScoredHead, EachPartGetsItsOwnRowsAcrossChunksOfLogits) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 30; ++trial) {
    std::vector<int64_t> ends{1};
    while (ends.back() < 200) ends.push_back(ends.back() + static_cast<int64_t>(random() % (trial < 15 ? 4 : 150)));
    CountingDevice device;
    Arena arena(device);
    const Tensor sums = arena.take(Use::scratch, DType::i64, std::ssize(ends), int64_t{2} * ExactSum::kLimbs);
    take_loss(device, 400, ends.back(), {sums, ends});
    for (int64_t part = 0, row = 0; part < sums.rows; ++part) {
      std::vector<std::pair<int64_t, int64_t>> expected;
      for (; row < ends[part]; ++row) expected.emplace_back(400 - ends.back() + row, row % 64);
      EXPECT_EQ(device.added[sums.row_range(part, 1).data], expected) << trial << ", " << part;
    }
  }
}

}  // namespace
}  // namespace weft
