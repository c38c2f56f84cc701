// Which path the CUDA device takes, and what it promises beyond the results that the op suite checks.
#include <cublasLt.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "emulated_cuda/emulator.hpp"
#include "emulated_cuda/libraries.hpp"
#include "kernels/cuda/runtime.hpp"
#include "kernels/samples.hpp"
#include "kernels/self_check.hpp"

namespace weft::emulated {
namespace {

constexpr Workload kSmall{.dtype = DType::bf16,
                          .tokens = 192,
                          .sequences = 3,
                          .length = 64,
                          .width = 32,
                          .ffn_width = 128,
                          .heads = 4,
                          .kv_heads = 2,
                          .head_dim = 8,
                          .vocab_size = 50,
                          .logits_rows = 192};

class CudaDevice : public ::testing::Test {
 protected:
  ~CudaDevice() override {
    device_.reset();
    settings() = original_;
    fake_cublas() = {};
    fake_cudnn() = {};
  }

  // Opened on first use, so that a test can change the settings first.
  Device& device() {
    if (!device_) device_ = open_cuda_device({});
    return *device_;
  }

  // Returns the log.
  std::string reserve(const Workload& workload) {
    ::testing::internal::CaptureStdout();
    device().reserve(workload);
    return ::testing::internal::GetCapturedStdout();
  }

  // The epilogues that cuBLASLt is given for the three matmuls of a layer with a tanh GELU.
  std::vector<uint32_t> epilogues_in(DType dtype) {
    Samples samples(device());
    const auto square = [&](DType type) { return samples.random(type, 16, 16); };
    const Epilogue gelu{Activation::gelu_tanh, square(dtype)};
    std::vector<uint32_t> used;
    device().linear(square(dtype), square(dtype), {square(dtype), samples.random(dtype, 1, 16)}, gelu);
    used.push_back(fake_cublas().last_epilogue);
    device().linear_input_gradient(square(dtype), square(dtype), square(dtype), gelu);
    used.push_back(fake_cublas().last_epilogue);
    device().linear_weight_gradient({square(DType::f32), samples.random(DType::f32, 1, 16)}, square(dtype),
                                    square(dtype));
    used.push_back(fake_cublas().last_epilogue);
    return used;
  }

  std::vector<std::string> failed_checks(DType dtype) {
    std::vector<std::string> failed;
    for (const OpCheck& check : check_ops(device(), *open_cpu_device(1), dtype)) {
      if (!check.passed()) failed.push_back(check.op);
    }
    return failed;
  }

 private:
  Settings original_ = settings();
  std::unique_ptr<Device> device_;
};

TEST_F(CudaDevice, AgreesWithTheCpuOnHopper) {
  settings().order = {Order::seeded, 1};
  for (const DType dtype : {DType::f32, DType::bf16}) EXPECT_THAT(failed_checks(dtype), ::testing::IsEmpty());
}

TEST_F(CudaDevice, AgreesWithTheCpuOnVolta) {
  settings().capability = 70;
  EXPECT_THAT(failed_checks(DType::f16), ::testing::IsEmpty());
}

// A false alarm would stop a sound job. Half the allowance leaves room for a GPU's own rounding.
TEST_F(CudaDevice, TheCheckOfARunStaysWellInsideItsAllowanceAtAwkwardSizes) {
  const std::unique_ptr<Device> cpu = open_cpu_device(1);
  for (const DType dtype : {DType::f32, DType::bf16, DType::f16}) {
    for (const int64_t size : {1, 2, 18, 37}) {
      const OpShapes::Fused all{Activation::gelu, true, true, size > 2};
      const OpShapes run{.dtype = dtype,
                         .tokens = size,
                         .length = size,
                         .width = size,
                         .vocab_size = size * size * size + 1,
                         .matmuls = {{"wide", size, size, size * size, true, all, {Activation::relu}},
                                     {"deep", size, size * size, size, true, {Activation::gelu_tanh}, all}},
                         .attentions = {{"self", 4, 2, 2 * size, true, false, 2 * size, false},
                                        {"local", 2, 1, 2 * size, true, false, 2, false, size, 50, 0.1F},
                                        {"cross", 1, 1, size, false, true, 0, true}},
                         .norms = {{false, size}, {true, size * size}, {true, size, true, 3}},
                         .experts = {{size, 1, size, true}, {size, (size + 1) / 2, size}},
                         .glu_width = size,
                         .gate = size > 2 ? Activation::silu : Activation::gelu_tanh,
                         .logits_soft_cap = size % 2 == 0 ? 30.0F : 0,
                         .drops = true,
                         .state = size > 2 ? DType::bf16 : DType::f32,
                         .fixed_point = true};
      const std::vector<OpCheck> checks = check_ops(device(), *cpu, run);
      EXPECT_EQ(checks.size(), size > 1 ? 34 : 32);
      for (const OpCheck& check : checks) {
        EXPECT_EQ(check.error, "");
        EXPECT_LE(check.disagreement, check.allowance / 2) << check.op << " in " << name_of(dtype) << " at " << size;
      }
    }
  }
}

TEST_F(CudaDevice, TheSelfCheckNamesWrongOps) {
  fake_cublas().fault = "wrong";
  const std::vector<std::string> failed = failed_checks(DType::bf16);
  EXPECT_EQ(failed.size(), 16);
  EXPECT_THAT(failed,
              ::testing::Each(::testing::ContainsRegex("^(linear|input gradient|weight gradient|Newton-Schulz)")));
}

TEST_F(CudaDevice, FusesOnHopperInSixteenBitsOnly) {
  EXPECT_THAT(epilogues_in(DType::bf16), ::testing::ElementsAre(CUBLASLT_EPILOGUE_GELU_AUX_BIAS,
                                                                CUBLASLT_EPILOGUE_DGELU, CUBLASLT_EPILOGUE_DEFAULT));
  EXPECT_THAT(epilogues_in(DType::f32),
              ::testing::ElementsAre(CUBLASLT_EPILOGUE_BIAS, CUBLASLT_EPILOGUE_DEFAULT, CUBLASLT_EPILOGUE_DEFAULT));
}

TEST_F(CudaDevice, LeavesOutTheSlowFusionsOnAmpere) {
  settings().capability = 80;
  EXPECT_THAT(epilogues_in(DType::bf16), ::testing::Each(CUBLASLT_EPILOGUE_DEFAULT));
}

TEST_F(CudaDevice, OverwritesABiasGradientAtAnyAlignment) {
  for (const int64_t offset : {0, 1}) {
    const auto gradient_on = [&](Device& on) {
      Samples s(on);
      const Tensor bias = s.random(DType::f32, 1, 17).col_range(offset, 16);
      const Tensor dy = s.random(DType::bf16, 5, 16);
      on.linear_weight_gradient({s.zeros(DType::f32, 16, 16), bias, {.overwrite = true}}, dy, dy);
      return s.read(bias);
    };
    EXPECT_LE(disagreement(gradient_on(device()), gradient_on(*open_cpu_device(1))), rounding_allowance(DType::f32));
  }
}

// An H100 cuts these rows into 264 parts, of which the last are short.
TEST_F(CudaDevice, SumsDownColumnsAlikeInAnyOrderOfBlocks) {
  settings().multiprocessors = 132;
  const auto sums_on = [](Device& on) {
    Samples s(on);
    const Tensor sums = s.random(DType::f32, 3, 9), tall = s.random(DType::f32, 17000, 9);
    const Tensor dy = tall.first_rows(3300), x = s.random(DType::f32, dy.rows, 9);
    on.layer_norm_backward(s.like(x), {sums.row_range(0, 1), sums.row_range(1, 1)}, dy, x,
                           s.random(DType::f32, x.rows, 2), {x.first_rows(1)}, {});
    on.linear_weight_gradient({s.zeros(DType::f32, 9, 1), sums.row_range(2, 1)}, tall, tall.col_range(0, 1));
    return s.read(sums);
  };
  const std::vector<double> first = sums_on(device());
  EXPECT_LE(disagreement(first, sums_on(*open_cpu_device(1))), rounding_allowance(DType::f32));
  for (const Order order : {Order{Order::last}, Order{Order::seeded, 1}}) {
    settings().order = order;
    EXPECT_EQ(sums_on(device()), first);
  }
}

TEST_F(CudaDevice, SearchesForFewAlgorithmsWhateverTheTokenCounts) {
  Samples samples(device());
  const Tensor x = samples.zeros(DType::f32, 1024, 1), y = samples.like(x), matrix = samples.zeros(DType::f32, 1, 1);
  const int64_t before = fake_cublas().searches;
  for (int64_t tokens = 513; tokens <= 1024; ++tokens) {
    device().linear(y.first_rows(tokens), x.first_rows(tokens), {matrix}, {});
    device().linear_weight_gradient({matrix}, y.first_rows(tokens), x.first_rows(tokens));
  }
  EXPECT_EQ(fake_cublas().searches - before, 2 * 16);
}

TEST_F(CudaDevice, MakesDescriptorsOnceForAShapeAndGivesEachCallItsOwnBias) {
  Samples samples(device());
  const Tensor x = samples.zeros(DType::f32, 33, 8), matrix = samples.zeros(DType::f32, 8, 8);
  const int64_t before = fake_cublas().descriptors;
  std::vector<std::pair<Tensor, Tensor>> calls;
  for (int call = 0; call < 10; ++call) {
    const auto& [y, bias] = calls.emplace_back(samples.like(x), samples.random(DType::f32, 1, 8));
    device().linear(y, x, {matrix, bias}, {});
  }
  EXPECT_EQ(fake_cublas().descriptors - before, 2 * 5);  // for 33 tokens, and for the search at 34
  for (const auto& [y, bias] : calls) EXPECT_EQ(samples.read(y.first_rows(1)), samples.read(bias));
}

TEST_F(CudaDevice, SearchesForTheExactShapeIfTheRoundedOnesAlgorithmIsInvalid) {
  fake_cublas().fault = "exact-shapes";
  Samples samples(device());
  const Tensor x = samples.zeros(DType::f32, 33, 8);
  const FakeCublas before = fake_cublas();
  for (int call = 0; call < 3; ++call) device().linear(samples.like(x), x, {x.first_rows(8)}, {});
  EXPECT_EQ(fake_cublas().matmuls - before.matmuls, 3);
  EXPECT_EQ(fake_cublas().searches - before.searches, 2);
}

TEST_F(CudaDevice, NeverFillsTheDriversQueue) {
  settings().schedule = {Order::last};
  Samples samples(device());
  const Tensor x = samples.zeros(DType::f32, 2, 2), y = samples.like(x);
  const std::vector<std::function<void()>> ops{[&] { device().linear(y, x, {x}, {}); }, [&] { device().zero(y); },
                                               [&] { device().scale_add(y, 1, x, 1); }};
  for (const auto& op : ops) {
    take_deepest_queue();
    for (int call = 0; call < 1100; ++call) op();
    EXPECT_THAT(take_deepest_queue(), ::testing::AllOf(::testing::Gt(300), ::testing::Lt(500)));
  }
}

TEST_F(CudaDevice, KeepsABoundedCacheOfPlans) {
  constexpr int64_t kShapes = 20000;
  Samples samples(device());
  const Tensor x = samples.zeros(DType::f32, 2, kShapes), y = samples.zeros(DType::f32, 2, 1);
  const auto searches_for = [&](int64_t stride) {
    const int64_t before = fake_cublas().searches;
    device().linear(y, ConstTensor{x.data, DType::f32, 2, 1, stride}, {x.matrix(0, 1, 1)}, {});
    return fake_cublas().searches - before;
  };
  EXPECT_EQ(searches_for(1), 1);
  EXPECT_EQ(searches_for(1), 0);
  for (int64_t stride = 2; stride < kShapes; ++stride) searches_for(stride);
  EXPECT_EQ(searches_for(1), 1);
}

TEST_F(CudaDevice, OpsNeitherWaitNorAllocateAfterReserve) {
  settings().schedule = {Order::last};
  const int64_t unopened = live_device_bytes();
  reserve(kSmall);
  EXPECT_EQ(live_device_bytes() - unopened, device().scratch_bytes(kSmall));

  Samples s(device());
  const auto rows_of = [&](int64_t cols) { return s.random(kSmall.dtype, kSmall.tokens, cols); };
  const Tensor x = rows_of(kSmall.width), y = rows_of(kSmall.width), hidden = rows_of(kSmall.ffn_width);
  const Tensor matrix = s.random(kSmall.dtype, kSmall.ffn_width, kSmall.width), vector = x.first_rows(1);
  const Tensor gradient = s.zeros(DType::f32, kSmall.ffn_width, kSmall.width), flat = gradient.flat({0, kSumBlock});
  const Tensor stats = s.zeros(DType::f32, kSmall.tokens, kSmall.heads), sums = s.zeros(DType::i64, 2, kSumBlock);
  const Epilogue epilogue{Activation::gelu, s.like(hidden), s.dropout(0.1F, kSmall.tokens)};
  const Scatter scatter = s.scatter(s.random_ids(kSmall.tokens, kSmall.width));
  AttentionInputs inputs = s.self_attention(kSmall);
  const AttentionGradients gradients{s.like(inputs.q), s.like(inputs.k), s.like(inputs.v)};
  const int64_t before = live_device_bytes();
  bool has_run = false;
  enqueue(static_cast<CudaRuntime&>(device()).stream(), [&] { has_run = true; });

  device().embed(y, {matrix, scatter.ids}, {}, epilogue.dropout);
  device().embed_backward(gradient, y, scatter);
  device().linear(hidden, x, {matrix}, epilogue);
  device().linear_input_gradient(y, hidden, matrix, {.dropout = epilogue.dropout, .residual = y});
  device().linear_weight_gradient({gradient, stats.flat({0, kSmall.ffn_width})}, hidden, x);
  device().layer_norm(y, stats, x, {vector, vector});
  device().layer_norm_backward(y, {gradient.row_range(0, 1), gradient.row_range(1, 1)}, y, x, stats, {vector}, {});
  for (const Dropout& dropout : {Dropout{}, epilogue.dropout}) {
    inputs.dropout = dropout;
    device().attention(y, stats, inputs);
    device().attention_backward(gradients, x, y, stats, inputs);
  }
  device().dropout(y, y, epilogue.dropout);
  device().dropout_backward(y, {gradient.row_range(0, 1), {.deferred = true}}, y, epilogue.dropout);
  device().finish_sums();
  device().activate(flat, flat, Activation::gelu, {});
  device().cross_entropy(sums, y, {scatter.ids, 0, true});
  device().sum_of_squares(sums, flat);
  device().adam({flat, flat, flat}, flat, {});
  device().add(flat, flat);
  device().add_fixed_point(sums.first_rows(1), sums.row_range(1, 1), flat, {});
  device().from_fixed_point(flat, sums.first_rows(1), 1);
  device().copy(y, x);
  device().zero(flat);

  EXPECT_FALSE(has_run);
  EXPECT_EQ(live_device_bytes(), before);
  device().synchronize();
  EXPECT_TRUE(has_run);
}

}  // namespace
}  // namespace weft::emulated
