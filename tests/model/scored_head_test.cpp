// Only tokens that count in the loss reach the vocabulary's matmuls. tests/train/conversations_test has the GPU's
// count.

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

  void linear(Tensor y, ConstTensor, LinearWeights, const Epilogue&) override { count(0, y); }
  void linear_input_gradient(Tensor, ConstTensor dy, ConstTensor, const Epilogue&) override { count(1, dy); }
  void linear_weight_gradient(LinearGradients, ConstTensor dy, ConstTensor) override { count(2, dy); }
  void cross_entropy(Tensor, Tensor logits, const CrossEntropy&) override { count(3, logits); }

  std::array<int64_t, 4> rows{};

 private:
  void count(int op, ConstTensor logits) { rows.at(op) += logits.cols == kIds ? logits.rows : 0; }
};

TEST(ScoredHead, OnlyScoredRowsMeetTheVocabulary) {
  const ModelSpec spec =
      configure_model({"llama", {{"decoder-embed-dim", 16}, {"decoder-attention-heads", 2}, {"decoder-kv-heads", 2}}},
                      {.size = kIds}, kTokens);
  for (const int64_t scored : {0, 7, kTokens}) {
    CountingDevice device;
    Arena arena(device);
    Declarations declared;
    declared.parameters.add_unit("the embeddings");
    const ModelUse use{.limits = {kTokens, 1, kTokens, true}};
    Builder buffers(declared, spec.decoder, false, use, arena);
    HeadSpec untied = spec.head;
    untied.tied = false;
    const Head head(buffers, untied, {}, 1 << 20);
    const auto zeros = [&](DType dtype, int64_t rows, int64_t cols) {
      const Tensor tensor = arena.take(Use::scratch, dtype, rows, cols);
      device.zero(tensor);
      return tensor;
    };
    MicroBatch batch{std::vector(kTokens, 1), std::vector(kTokens, 2), {0, kTokens}, std::vector(kTokens, 0U)};
    batch.loss_weights.resize(kTokens - scored, 0);
    batch.loss_weights.resize(kTokens, 1);
    BatchStage stage(device, arena, {use.limits}, 0);
    const DeviceBatch staged = stage.put(batch, Mode::train).target;
    const auto through = [&](int unit) {
      const int64_t size = declared.parameters.units()[unit].size;
      return Pass{device, staged, zeros(DType::f32, 1, size), {zeros(DType::f32, 1, size), true}};
    };
    head.loss(through(kRootUnit), through(kHeadUnit), zeros(DType::f32, kTokens, 16), zeros(DType::f32, kTokens, 16),
              {zeros(DType::i64, 2, ExactSum::kLimbs)});
    EXPECT_THAT(device.rows, testing::Each(scored));
  }
}

}  // namespace
}  // namespace weft
