// Times each op of the CPU device on the shapes of real models, after checking a sample of its result.
//
//   kernel_bench [--benchmark_filter=gpt2/bf16/threads:1]
//
// Peaks are measured. One thread is timed by its CPU time, so that other processes
// disturb it less, and several by the clock.
#include <benchmark/benchmark.h>

#include <cmath>
#include <numbers>

#include "kernels/arena.hpp"
#include "kernels/exact_sum.hpp"
#include "kernels/half.hpp"

namespace weft {
namespace {

struct Model {
  const char* name;
  int64_t sequences;
  int64_t length;
  int64_t width;
  int64_t heads;
  int64_t vocab_size;

  int64_t tokens() const { return sequences * length; }
};

constexpr Model kModels[] = {
    {"gpt2", 1, 1024, 768, 12, 50257}, {"small", 16, 256, 384, 6, 8192}, {"sentences", 141, 14, 128, 4, 7864}};
constexpr Model kLong{"long", 1, 8192, 128, 2, 0};  // for sliding windows
constexpr int64_t kParameters = int64_t{1} << 23;   // for the ops of the update, more than the caches hold

double at(ConstTensor tensor, int64_t row, int64_t col) {
  const int64_t index = row * tensor.stride + col;
  if (tensor.dtype == DType::f32) return tensor.as<float>()[index];
  return bf16_to_float(tensor.as<uint16_t>()[index]);
}

template <class Term>
double sum_over(int64_t count, const Term& term) {
  double sum = 0;
  for (int64_t i = 0; i < count; ++i) sum += term(i);
  return sum;
}

class Bench {
 public:
  Bench(benchmark::State& state, const Model& shapes, DType working_type, int threads)
      : model(shapes), dtype(working_type), state_(state), device_(open_cpu_device(threads)), arena_(*device_) {}

  Device& device() { return *device_; }

  Tensor zeros(DType type, int64_t rows, int64_t cols) {
    const Tensor tensor = arena_.take(Use::activations, type, rows, cols);
    device_->zero(tensor);
    return tensor;
  }

  // Rows are padded to whole cache lines, as the model pads its logits.
  Tensor random(DType type, int64_t rows, int64_t cols, float scale = 1) {
    const Tensor tensor = zeros(type, rows, round_up(cols, 32));
    for (int64_t i = 0; i < tensor.size(); ++i) {
      const float value = scale * (static_cast<float>(mix32(++draws_)) * 0x1p-31F - 1);
      if (type == DType::f32) tensor.as<float>()[i] = value;
      if (type == DType::bf16) tensor.as<uint16_t>()[i] = float_to_bf16(value);
    }
    return tensor.col_range(0, cols);
  }
  Tensor random(int64_t rows, int64_t cols, float scale = 1) { return random(dtype, rows, cols, scale); }

  // 0, step, 2 step, ...
  Tensor integers(int64_t count, int64_t step) {
    const Tensor tensor = zeros(DType::i32, 1, count);
    for (int64_t i = 0; i < count; ++i) tensor.as<int32_t>()[i] = static_cast<int32_t>(i * step);
    return tensor;
  }

  // Runs the op once, compares one of its results with `expected`, and times it if they agree.
  void time(const std::function<void()>& op, const std::function<double()>& actual, double expected) {
    op();
    const double tolerance = (dtype == DType::f32 ? 1e-4 : 1e-2) * std::max(std::abs(expected), 0.1);
    if (!(std::abs(actual() - expected) <= tolerance)) {
      failed = true;
      return state_.SkipWithError(fmt::format("got {}, expected {}", actual(), expected).c_str());
    }
    while (state_.KeepRunning()) op();
  }

  void count_flops(int64_t multiply_adds) {
    const double flops = 2 * static_cast<double>(multiply_adds);
    const auto rate = benchmark::Counter::kIsIterationInvariantRate;
    state_.counters["FLOP"] = {flops, rate};
    const double peak = device_->peak_flops(dtype);
    if (peak > 0) state_.counters["percent_of_peak"] = {100 * flops / peak, rate};
  }
  void count_bytes(int64_t bytes) { state_.SetBytesProcessed(state_.iterations() * bytes); }

  inline static bool failed = false;
  const Model model;
  const DType dtype;

 private:
  benchmark::State& state_;
  std::unique_ptr<Device> device_;
  Arena arena_;
  uint32_t draws_ = 0;
};

struct Layer {
  std::string name;
  int64_t in;
  int64_t out;
  bool bias;
  Activation before;  // that made its input
  Activation after;
};

std::array<Layer, 4> layers_of(const Model& m) {
  return {{{"qkv", m.width, 3 * m.width, true},
           {"up", m.width, 4 * m.width, true, Activation::none, Activation::gelu},
           {"down", 4 * m.width, m.width, true, Activation::gelu},
           {"head", m.width, m.vocab_size, false}}};
}

enum class Pass { forward, input_gradient, weight_gradient };

void linear(Bench& b, const Layer& layer, Pass pass) {
  const int64_t n = b.model.tokens();
  const Tensor x = b.random(n, layer.in), y = b.random(n, layer.out), matrix = b.random(layer.out, layer.in, 0.1F);
  const auto normal_below = [](double z) { return std::erfc(-z / std::numbers::sqrt2) / 2; };
  if (pass == Pass::forward) {
    const Tensor bias = layer.bias ? b.zeros(b.dtype, 1, layer.out) : Tensor();
    const Epilogue epilogue{layer.after, layer.after == Activation::none ? Tensor() : b.random(n, layer.out)};
    const double z = sum_over(layer.in, [&](int64_t k) { return at(x, n - 1, k) * at(matrix, 5, k); });
    b.time([&] { b.device().linear(y, x, {matrix, bias}, epilogue); }, [&] { return at(y, n - 1, 5); },
           layer.after == Activation::none ? z : z * normal_below(z));
  } else if (pass == Pass::input_gradient) {
    const Epilogue epilogue{layer.before, layer.before == Activation::none ? Tensor() : b.zeros(b.dtype, n, layer.in)};
    const double z = sum_over(layer.out, [&](int64_t k) { return at(y, n - 1, k) * at(matrix, k, 5); });
    b.time([&] { b.device().linear_input_gradient(x, y, matrix, epilogue); }, [&] { return at(x, n - 1, 5); },
           layer.before == Activation::none ? z : z * normal_below(0));
  } else {
    const LinearGradients gradients{b.zeros(DType::f32, layer.out, layer.in),
                                    layer.bias ? b.zeros(DType::f32, 1, layer.out) : Tensor()};
    b.time([&] { b.device().linear_weight_gradient(gradients, y, x); }, [&] { return at(gradients.matrix, 7, 5); },
           sum_over(n, [&](int64_t k) { return at(y, k, 7) * at(x, k, 5); }));
  }
  b.count_flops(n * layer.in * layer.out);
}

// One new token through the largest matrix.
void decode(Bench& b) {
  const Layer layer = layers_of(b.model).back();
  const Tensor x = b.random(1, layer.in), y = b.random(1, layer.out), matrix = b.random(layer.out, layer.in, 0.1F);
  b.time([&] { b.device().linear(y, x, {matrix}, {}); }, [&] { return at(y, 0, 5); },
         sum_over(layer.in, [&](int64_t k) { return at(x, 0, k) * at(matrix, 5, k); }));
  b.count_bytes(matrix.bytes());
}

void attention(Bench& b, bool backward, int64_t window = 0) {
  const Model& m = b.model;
  const int64_t n = m.tokens();
  const Tensor offsets = b.integers(m.sequences + 1, m.length);
  const Sequences sequences{offsets, {offsets.as<int32_t>(), static_cast<size_t>(offsets.cols)}};
  const auto third = [&](Tensor tensor, int64_t index) { return tensor.col_range(index * m.width, m.width); };
  const Tensor x = b.random(n, 3 * m.width), dx = b.random(n, 3 * m.width);
  const Tensor y = b.random(n, m.width), dy = b.random(n, m.width), stats = b.zeros(DType::f32, n, m.heads);
  AttentionInputs inputs{third(x, 0), third(x, 1), third(x, 2), sequences, sequences, m.heads, m.heads};
  inputs.window = window;
  const auto forward = [&] { b.device().attention(y, stats, inputs); };
  if (backward) {
    forward();
    // Each query's weights sum to 1, so a column of v's gradient sums to what dy's does.
    const auto column_mean = [&](Tensor t) { return sum_over(m.length, [&](int64_t i) { return at(t, i, 0); }) / 8; };
    b.time([&] { b.device().attention_backward({third(dx, 0), third(dx, 1), third(dx, 2)}, dy, y, stats, inputs); },
           [&] { return column_mean(third(dx, 2)); }, column_mean(dy));
  } else {
    const auto weight = [&](int64_t key) {
      if (window > 0 && key < m.length - window) return 0.0;
      const auto term = [&](int64_t c) { return at(inputs.q, m.length - 1, c) * at(inputs.k, key, c); };
      return std::exp(sum_over(inputs.head_dim(), term) / std::sqrt(inputs.head_dim()));
    };
    const double weighted = sum_over(m.length, [&](int64_t key) { return weight(key) * at(inputs.v, key, 0); });
    b.time(forward, [&] { return at(y, m.length - 1, 0); }, weighted / sum_over(m.length, weight));
  }
  const auto triangle = [](int64_t side) { return side * (side + 1) / 2; };
  const int64_t scores = triangle(m.length) - (window > 0 ? triangle(m.length - window) : 0);
  b.count_flops((backward ? 5 : 2) * m.sequences * m.width * scores);
}

void norm(Bench& b, bool backward) {
  const int64_t n = b.model.tokens(), width = b.model.width;
  const Tensor x = b.random(n, width), y = b.random(n, width), dy = b.random(n, width), dx = b.random(n, width);
  const Tensor stats = b.zeros(DType::f32, n, 2);
  const NormWeights weights{b.random(1, width), b.zeros(b.dtype, 1, width)};
  const NormGradients gradients{b.zeros(DType::f32, 1, width), b.zeros(DType::f32, 1, width)};
  const auto forward = [&] { b.device().layer_norm(y, stats, x, weights); };
  if (backward) {
    forward();
    b.time([&] { b.device().layer_norm_backward(dx, gradients, dy, x, stats, weights, dx); },
           [&] { return at(gradients.bias, 0, 5); }, sum_over(n, [&](int64_t i) { return at(dy, i, 5); }));
  } else {
    b.time(
        forward, [&] { return at(stats, n - 1, 0) * static_cast<double>(width); },
        sum_over(width, [&](int64_t j) { return at(x, n - 1, j); }));
  }
  b.count_bytes((backward ? 4 : 2) * x.bytes());
}

void dropout(Bench& b) {
  const int64_t n = b.model.tokens();
  const Tensor x = b.random(n, b.model.width), y = b.random(n, b.model.width);
  const Dropout mask{0.1F, 0, b.integers(n, 1)};
  const bool kept = dropout_draw(dropout_row_seed(3, 0, 0), 5) >= mask.threshold();
  b.time([&] { b.device().dropout(y, x, mask); }, [&] { return at(y, 3, 5); }, kept ? at(x, 3, 5) * mask.scale() : 0);
  b.count_bytes(2 * x.bytes());
}

void loss(Bench& b) {
  const Tensor logits = b.random(b.model.tokens(), b.model.vocab_size, 5);
  const Tensor sums = b.zeros(DType::i64, 2, ExactSum::kLimbs);
  const CrossEntropy settings{b.integers(logits.rows, 1), 0, true};
  const double total = sum_over(logits.cols, [&](int64_t j) { return std::exp(at(logits, 0, j)); });
  b.time([&] { b.device().cross_entropy(sums, logits, settings); }, [&] { return at(logits, 0, 5) * total; },
         std::exp(at(logits, 0, 5)));
  b.count_bytes(2 * logits.bytes());
}

void adam(Bench& b) {
  const auto floats = [&] { return b.zeros(DType::f32, 1, kParameters); };
  const AdamState state{floats(), floats(), floats(),
                        b.dtype == DType::f32 ? Tensor() : b.zeros(b.dtype, 1, kParameters)};
  const Tensor gradient = b.random(DType::f32, 1, kParameters);
  b.time([&] { b.device().adam(state, gradient, {.step_size = 1}); }, [&] { return at(state.weights, 0, 5); },
         -std::copysign(0.1 / std::sqrt(0.001), at(gradient, 0, 5)));
  b.count_bytes(7 * gradient.bytes() + state.working_weights.bytes());
}

void sum_of_squares(Bench& b) {
  const Tensor x = b.random(DType::f32, 1, kParameters);
  ExactSum sum;
  const Tensor limbs{reinterpret_cast<std::byte*>(sum.limbs.data()), DType::i64, 1, ExactSum::kLimbs};
  b.time([&] { b.device().sum_of_squares(limbs, x); }, [&] { return sum.value(); },
         sum_over(x.cols, [&](int64_t i) { return at(x, 0, i) * at(x, 0, i); }));
  b.count_bytes(x.bytes());
}

void fixed_point(Bench& b, bool to_floats) {
  const Tensor x = b.random(DType::f32, 1, kParameters), y = b.zeros(DType::f32, 1, kParameters);
  const Tensor sum = b.zeros(DType::i64, 1, kParameters), faults = b.zeros(DType::i64, 1, 1);
  const auto add = [&] { b.device().add_fixed_point(sum, faults, x, {0x1p30F, 0x1p60F}); };
  if (to_floats) {
    add();
    b.time([&] { b.device().from_fixed_point(y, sum, 0x1p-30F); }, [&] { return at(y, 0, 5); }, at(x, 0, 5));
  } else {
    b.time(add, [&] { return static_cast<double>(sum.as<int64_t>()[5]) * 0x1p-30; }, at(x, 0, 5));
  }
  b.count_bytes((to_floats ? 3 : 5) * x.bytes());
}

void register_ops(const Model& model, DType dtype, int threads) {
  const auto add = [&](const std::string& op, const std::function<void(Bench&)>& body) {
    const std::string name = fmt::format("{}/{}/threads:{}/{}", model.name, name_of(dtype), threads, op);
    auto* benchmark = benchmark::RegisterBenchmark(name.c_str(), [=](benchmark::State& state) {
      Bench bench(state, model, dtype, threads);
      body(bench);
    });
    benchmark->Unit(benchmark::kMillisecond);
    if (threads > 1) benchmark->UseRealTime();
  };
  if (&model == &kLong) {
    for (const int64_t window : {256, 512, 1024, 2048, 0}) {
      add(fmt::format("window:{}/attention_forward", window), [=](Bench& b) { attention(b, false, window); });
      add(fmt::format("window:{}/attention_backward", window), [=](Bench& b) { attention(b, true, window); });
    }
    return;
  }
  for (const Layer& layer : layers_of(model)) {
    add(layer.name + "_forward", [=](Bench& b) { linear(b, layer, Pass::forward); });
    add(layer.name + "_input_gradient", [=](Bench& b) { linear(b, layer, Pass::input_gradient); });
    add(layer.name + "_weight_gradient", [=](Bench& b) { linear(b, layer, Pass::weight_gradient); });
  }
  add("attention_forward", [](Bench& b) { attention(b, false); });
  add("attention_backward", [](Bench& b) { attention(b, true); });
  add("norm_forward", [](Bench& b) { norm(b, false); });
  add("norm_backward", [](Bench& b) { norm(b, true); });
  add("dropout", dropout);
  add("loss", loss);
  if (&model != kModels) return;
  add("decode", decode);
  add("adam", adam);
  add("sum_of_squares", sum_of_squares);
  add("add_fixed_point", [](Bench& b) { fixed_point(b, false); });
  add("from_fixed_point", [](Bench& b) { fixed_point(b, true); });
}

}  // namespace
}  // namespace weft

int main(int argc, char** argv) {
  using namespace weft;
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 2;
  const auto device = open_cpu_device(1);
  benchmark::AddCustomContext("device", device->info().description);
  benchmark::AddCustomContext("fp32 peak of one core",
                              fmt::format("{:.1f} GFLOP/s", device->peak_flops(DType::f32) / 1e9));
  register_ops(kLong, DType::f32, 1);
  for (const Model& model : kModels) {
    for (const DType dtype : {DType::f32, DType::bf16}) {
      for (const int threads : {1, 2}) register_ops(model, dtype, threads);
    }
  }
  benchmark::RunSpecifiedBenchmarks();
  return Bench::failed ? 1 : 0;
}
