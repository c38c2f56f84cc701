// Whether one sequence gives every op work for all the cores of a large node. The tasks are counted, not timed.
#include <gtest/gtest.h>

#include <random>

#include "kernels/cpu/cpu_device.hpp"
#include "kernels/exact_sum.hpp"
#include "kernels/samples.hpp"

namespace weft::cpu {
namespace {

constexpr int kThreads = 64;
constexpr int64_t kTokens = 1024;
constexpr DType kType = DType::bf16;

struct Shape {
  const char* name;
  int64_t width;
  int64_t heads;
  int64_t kv_heads;
  int64_t ffn;
};

class Tasks : public testing::TestWithParam<Shape> {
 protected:
  Tensor rows(int64_t cols, DType dtype = kType) { return samples_.zeros(dtype, kTokens, cols); }
  int width() const { return device_.team().last_width(); }

  CpuDevice device_{kThreads};
  Samples samples_{device_};
  const Shape shape_ = GetParam();
};

#define EXPECT_ALL_THREADS(...) \
  device_.__VA_ARGS__;          \
  EXPECT_EQ(width(), kThreads) << #__VA_ARGS__

TEST_P(Tasks, OfMatmuls) {
  const int64_t keys = shape_.width / shape_.heads * shape_.kv_heads;
  for (const auto& [in, out] :
       {std::pair{shape_.width, shape_.width + 2 * keys}, {shape_.width, shape_.width}, {shape_.ffn, shape_.width}}) {
    const Tensor x = rows(in), y = rows(out), matrix = samples_.zeros(kType, out, in);
    EXPECT_ALL_THREADS(linear(y, x, {matrix}, {}));
    EXPECT_ALL_THREADS(linear_input_gradient(x, y, matrix, {}));
    EXPECT_ALL_THREADS(linear_weight_gradient({samples_.zeros(DType::f32, out, in)}, y, x));
  }
  const Tensor matrix = samples_.zeros(kType, shape_.width, shape_.width), square = samples_.like(matrix);
  EXPECT_ALL_THREADS(matmul(square, {.left = matrix, .right = matrix}));
  EXPECT_ALL_THREADS(matmul(square, {.left = matrix, .right = matrix, .right_transposed = true, .symmetric = true}));
}

// The gradients of its two matrices have too few elements.
TEST_P(Tasks, OfAnAdapter) {
  constexpr int64_t kRank = 16;
  for (const auto& [in, out] : {std::pair{shape_.width, kRank}, {kRank, shape_.width}}) {
    const Tensor x = rows(in), y = rows(out), matrix = samples_.zeros(kType, out, in);
    EXPECT_ALL_THREADS(linear(y, x, {matrix}, {}));
    EXPECT_ALL_THREADS(linear_input_gradient(x, y, matrix, {}));
  }
}

TEST_P(Tasks, OfRouting) {
  constexpr int64_t kExperts = 8, kActive = 2;
  const auto sorted = [&](DType dtype) { return samples_.zeros(dtype, 1, kTokens * kActive); };
  const Routing routing{rows(kActive, DType::i32), rows(kActive, DType::f32), rows(kActive, DType::i32),
                        rows(2, DType::f32),       sorted(DType::i32),        sorted(DType::f32)};
  const Tensor logits = rows(kExperts), outputs = samples_.zeros(kType, kTokens * kActive, shape_.width);
  const Tensor weights = samples_.zeros(DType::f32, 1, kTokens);
  EXPECT_ALL_THREADS(route(routing, samples_.zeros(DType::i64, 2, kExperts), logits));
  EXPECT_ALL_THREADS(route_backward(logits, routing, sorted(DType::f32), samples_.zeros(DType::f32, 1, kExperts)));
  EXPECT_ALL_THREADS(combine(rows(shape_.width), {outputs, routing.places, routing.weights}, {}, {}));
  EXPECT_ALL_THREADS(
      weighted_glu_backward(rows(2 * shape_.ffn), rows(shape_.ffn), samples_.like(weights), weights, Activation::silu));
}

TEST_P(Tasks, OfExperts) {
  constexpr int64_t kExperts = 8;
  std::vector<int64_t> offsets(kExperts + 1);
  for (int64_t i = 0; i <= kExperts; ++i) offsets[i] = kTokens * i * i / kExperts / kExperts;
  const int64_t size = shape_.width * shape_.width;
  const auto matrices = [&](DType dtype) {
    return samples_.zeros(dtype, kExperts * shape_.width, shape_.width).first_rows(shape_.width);
  };
  const Tensor x = rows(shape_.width), y = rows(shape_.width);
  EXPECT_ALL_THREADS(grouped_linear(y, x, {matrices(kType), size}, offsets));
  EXPECT_ALL_THREADS(grouped_input_gradient(x, y, {matrices(kType), size}, offsets));
  EXPECT_ALL_THREADS(grouped_weight_gradient({matrices(DType::f32), size}, y, x, offsets, true));
}

TEST_P(Tasks, OfAttention) {
  const int64_t head_dim = shape_.width / shape_.heads;
  const Sequences one = samples_.sequences({kTokens});
  const Tensor q = rows(shape_.width), k = rows(shape_.kv_heads * head_dim), y = rows(shape_.width);
  const Tensor stats = rows(shape_.heads, DType::f32);
  const AttentionInputs inputs{q, k, k, one, one, shape_.heads, shape_.kv_heads};
  EXPECT_ALL_THREADS(attention(y, stats, inputs));
  EXPECT_ALL_THREADS(attention_backward({samples_.like(q), samples_.like(k), samples_.like(k)}, q, y, stats, inputs));
}

TEST_P(Tasks, OfRows) {
  const Tensor x = rows(shape_.width), y = rows(shape_.width), stats = rows(2, DType::f32);
  const Tensor gain = samples_.zeros(kType, 1, shape_.width), sums = samples_.zeros(DType::f32, 1, shape_.width);
  const std::vector<int32_t> ids = samples_.random_ids(kTokens, kTokens);
  const Tensor on_device = samples_.integers(ids), wide = rows(2 * shape_.ffn), inner = rows(shape_.ffn);
  const Dropout dropout = samples_.dropout(0.1F, kTokens);
  EXPECT_ALL_THREADS(layer_norm(y, stats, x, {gain, gain}));
  EXPECT_ALL_THREADS(layer_norm_backward(y, {sums, samples_.like(sums)}, y, x, stats, {gain}, {}));
  EXPECT_ALL_THREADS(rms_norm(y, stats, x, {gain}));
  EXPECT_ALL_THREADS(rms_norm_backward(y, {sums}, y, x, stats, {gain}, {}));
  EXPECT_ALL_THREADS(head_norm(y, x, {gain.col_range(0, 64)}));
  EXPECT_ALL_THREADS(head_norm_backward(y, {sums.col_range(0, 64)}, y, x, {gain.col_range(0, 64)}));
  EXPECT_ALL_THREADS(rotate(x, {rows(64, DType::f32), on_device}));
  EXPECT_ALL_THREADS(dropout(y, x, dropout));
  EXPECT_ALL_THREADS(dropout_backward(y, {sums}, x, dropout));
  EXPECT_ALL_THREADS(activate(inner, inner, Activation::gelu, {}));
  EXPECT_ALL_THREADS(glu(inner, wide, Activation::silu));
  EXPECT_ALL_THREADS(glu_backward(wide, inner, wide, Activation::silu));
  EXPECT_ALL_THREADS(embed(y, {x, on_device}, {}, {}));
  EXPECT_ALL_THREADS(embed_backward(rows(shape_.width, DType::f32), y, samples_.scatter(ids)));
  EXPECT_ALL_THREADS(cross_entropy(samples_.zeros(DType::i64, 2, ExactSum::kLimbs), wide, {on_device, 0, true}));
  EXPECT_ALL_THREADS(soft_cap(wide, 30));
  EXPECT_ALL_THREADS(top_tokens({rows(2, DType::i32), rows(3, DType::f32)}, wide, 1, 0));
}

TEST_P(Tasks, OfTheUpdate) {
  const auto flat = [&](DType dtype) { return samples_.zeros(dtype, 1, shape_.width * shape_.ffn); };
  const Tensor w = flat(DType::f32), m = flat(DType::f32), v = flat(DType::f32), g = flat(DType::f32);
  const Tensor half = flat(kType), fixed = flat(DType::i64), sum = samples_.zeros(DType::i64, 1, ExactSum::kLimbs);
  EXPECT_ALL_THREADS(zero(g));
  EXPECT_ALL_THREADS(add(g, half));
  EXPECT_ALL_THREADS(copy(half, w));
  EXPECT_ALL_THREADS(scale_add(w, 1, g, 1));
  EXPECT_ALL_THREADS(round_stochastically(half, g, {}, {}));
  EXPECT_ALL_THREADS(add_fixed_point(fixed, sum.col_range(0, 1), g, {1, 1}));
  EXPECT_ALL_THREADS(from_fixed_point(g, fixed, 1));
  EXPECT_ALL_THREADS(sum_of_squares(sum, g));
  EXPECT_ALL_THREADS(checksum(sum.col_range(0, 1), w, 0));
  EXPECT_ALL_THREADS(adam({w, m, v}, g, {}));
  EXPECT_ALL_THREADS(muon_direction(half, m, g, {}));
  EXPECT_ALL_THREADS(muon_update(w, {}, half, {}));
  EXPECT_ALL_THREADS(normalize(half, half, 1, sum));
}

INSTANTIATE_TEST_SUITE_P(, Tasks, testing::Values(Shape{"gpt2", 768, 12, 12, 3072}, Shape{"smollm2", 576, 9, 3, 1536}),
                         [](const auto& shape) { return shape.param.name; });

TEST(AttentionTasks, CoverEachBlockOnceAndKnowWhoSharesTheirHead) {
  std::mt19937 random(1);
  int splits = 0;
  for (int trial = 0; trial < 500; ++trial) {
    std::vector<int32_t> offsets{0};
    for (auto count = 1 + random() % 4; count > 0; --count)
      offsets.push_back(offsets.back() + 1 + static_cast<int32_t>(random() % 900));
    const int64_t kv_heads = 1 + static_cast<int64_t>(random() % 4), group = 1 + static_cast<int64_t>(random() % 3);
    const AttentionInputs inputs{
        .queries = {{}, offsets}, .keys = {{}, offsets}, .heads = kv_heads * group, .kv_heads = kv_heads};
    const int workers = 2 + static_cast<int>(random() % 70);
    const auto split = split_heads(inputs, kv_heads, workers);
    if (split.empty()) continue;
    ++splits;
    ASSERT_LE(std::ssize(split), workers);
    int64_t item = 0, block = 0;
    int first_worker = 0;
    for (int worker = 0; worker < std::ssize(split); ++worker) {
      for (const HeadTask& task : split[worker]) {
        ASSERT_EQ(task.sequence * kv_heads + task.head, item);
        ASSERT_EQ(task.blocks.begin, block);
        if (block == 0) first_worker = worker;
        block = task.blocks.end % (group * query_blocks(inputs, task.sequence));
        if (block > 0 || worker > first_worker) {
          ASSERT_EQ(task.first_worker, first_worker);
        }
        ASSERT_EQ(first_worker + task.workers == worker + 1, block == 0);
        item += block == 0 ? 1 : 0;
      }
    }
    ASSERT_EQ(item, inputs.queries.count() * kv_heads);
  }
  EXPECT_GT(splits, 400);
}

}  // namespace
}  // namespace weft::cpu
