#include "check/timings.hpp"

#include <deque>
#include <set>

#include "check/collective_trial.hpp"
#include "core/activity.hpp"
#include "kernels/exact_sum.hpp"

namespace weft {
namespace {

constexpr double kBatchSeconds = 0.02;  // long enough to hide the wait at a batch's end
constexpr int64_t kMostCalls = 100;
constexpr double kSlowSeconds = 0.5;  // a call that takes this long is not repeated

std::string dimensions(ConstTensor matrix) {
  return fmt::format("{} x {}", matrix.rows, matrix.cols);
}

class Timer {
 public:
  Timer(const OpShapes& shapes, const Mesh& mesh, const Backend& backend)
      : run_(shapes), mesh_(mesh), backend_(backend), device_(*backend.device) {}

  std::vector<Timing> timings;

  void matmul(const OpShapes::Matmul& layer) {
    Samples s(device_);
    const int64_t stride = layer.out == run_.vocab_size ? round_up(layer.out, 64) : layer.out;
    const Tensor x = random(s, layer.rows, layer.in), dx = s.like(x);
    const Tensor y = random(s, layer.rows, stride).col_range(0, layer.out);
    const LinearWeights weights{s.random(run_.dtype, layer.out, layer.in, 0.02F),
                                layer.has_bias ? random(s, 1, layer.out) : Tensor{}};
    const LinearGradients gradients{s.zeros(DType::f32, layer.out, layer.in),
                                    layer.has_bias ? s.zeros(DType::f32, 1, layer.out) : Tensor{}};
    const Epilogue forward = epilogue(s, y, layer.forward), backward = epilogue(s, dx, layer.backward);
    const std::string shape = fmt::format("{} x {} x {}", layer.rows, layer.in, layer.out);
    const int64_t flops = 2 * x.size() * layer.out, rows = x.bytes() + y.bytes();
    const auto bytes = [&](const Epilogue& fused) {
      return rows + weights.matrix.bytes() + fused.pre_activation.bytes() + fused.residual.bytes();
    };
    time(layer.name, shape, flops, bytes(forward), [&] { device_.linear(y, x, weights, forward); });
    time(layer.name + ", input gradient", shape, flops, bytes(backward),
         [&] { device_.linear_input_gradient(dx, y, weights.matrix, backward); });
    time(layer.name + ", weight gradient", shape, flops, rows + 2 * gradients.matrix.bytes(),
         [&] { device_.linear_weight_gradient(gradients, y, x); });
  }

  // Where lengths differ, they step down from the longest. The rate counts the scores that the mask keeps, and five
  // matmuls in the backward pass.
  void attention(const OpShapes::Attention& layer) {
    Samples s(device_);
    std::vector<int64_t> lengths(run_.tokens * run_.context_parts / run_.length, run_.length);
    int64_t scores = 0;
    for (int64_t i = 0; i < std::ssize(lengths); ++i) {
      if (!run_.equal_lengths) lengths[i] -= run_.length * (i % 8) / 16;
      const int64_t widest = layer.window > 0 ? std::min(layer.window, lengths[i]) : lengths[i];
      scores += layer.causal ? lengths[i] * widest - widest * (widest - 1) / 2 : lengths[i] * lengths[i];
    }
    const Sequences sequences = s.sequences(lengths);
    const int64_t rows = sequences.host_offsets.back();
    const int64_t queries = layer.heads * layer.head_dim, keys = layer.kv_heads * layer.head_dim;
    const Tensor qkv = random(s, rows, queries + 2 * keys), d_qkv = s.like(qkv);
    const auto parts = [&](Tensor all) {
      return AttentionGradients{all.col_range(0, queries), all.col_range(queries, keys),
                                all.col_range(queries + keys, keys)};
    };
    const auto [q, k, v] = parts(qkv);
    const AttentionInputs inputs{q,
                                 k,
                                 v,
                                 sequences,
                                 sequences,
                                 layer.heads,
                                 layer.kv_heads,
                                 layer.causal,
                                 layer.drops ? s.dropout(0.1F, rows) : Dropout{},
                                 layer.window,
                                 layer.soft_cap,
                                 layer.scale};
    const Tensor y = s.like(q), dy = random(s, rows, queries), stats = s.zeros(DType::f32, rows, layer.heads);
    const std::string shape =
        fmt::format("{} x {}{}, {}/{} heads of {}", lengths.size(), run_.equal_lengths ? "" : "up to ", run_.length,
                    layer.heads, layer.kv_heads, layer.head_dim);
    const int64_t bytes = qkv.bytes() + y.bytes();
    time(layer.name, shape, 4 * scores * queries, bytes, [&] { device_.attention(y, stats, inputs); });
    time(layer.name + ", backward", shape, 10 * scores * queries, 2 * bytes,
         [&] { device_.attention_backward(parts(d_qkv), dy, y, stats, inputs); });
    if (layer.rotated == 0) return;
    const Tensor turned = qkv.col_range(0, queries + keys);
    const Rotation rotation{s.random(DType::f32, run_.length, layer.rotated),
                            s.integers(s.random_ids(rows, run_.length)), false, layer.head_dim};
    time("rotation", dimensions(turned), 0, 2 * turned.bytes() * layer.rotated / layer.head_dim,
         [&] { device_.rotate(turned, rotation); });
  }

  void head_norm(const OpShapes::Norm& layer) {
    Samples s(device_);
    const Tensor x = random(s, run_.tokens, layer.heads * layer.width), y = s.like(x), dx = s.like(x);
    const NormWeights weights{.gain = random(s, 1, layer.width), .adds_one = layer.adds_one};
    const NormGradients gradients{s.zeros(DType::f32, 1, layer.width)};
    time("head norm", dimensions(x), 0, 2 * x.bytes(), [&] { device_.head_norm(y, x, weights); });
    time("head norm, backward", dimensions(x), 0, 3 * x.bytes(),
         [&] { device_.head_norm_backward(dx, gradients, y, x, weights); });
  }

  void norm(const OpShapes::Norm& layer) {
    if (layer.heads > 0) return head_norm(layer);
    Samples s(device_);
    const Tensor x = random(s, run_.tokens, layer.width), y = s.like(x), dx = s.like(x), gain = random(s, 1, x.cols);
    const Tensor stats = s.zeros(DType::f32, x.rows, 2), gain_gradient = s.zeros(DType::f32, 1, x.cols);
    const NormWeights weights{.gain = gain, .bias = layer.is_rms ? Tensor{} : gain, .adds_one = layer.adds_one};
    const NormGradients gradients{gain_gradient, layer.is_rms ? Tensor{} : s.like(gain_gradient)};
    const auto forward = layer.is_rms ? &Ops::rms_norm : &Ops::layer_norm;
    const auto backward = layer.is_rms ? &Ops::rms_norm_backward : &Ops::layer_norm_backward;
    const std::string name = layer.name();
    time(name, dimensions(x), 0, 2 * x.bytes(), [&] { (device_.*forward)(y, stats, x, weights); });
    time(name + ", backward", dimensions(x), 0, 4 * x.bytes(),
         [&] { (device_.*backward)(dx, gradients, y, x, stats, weights, dx); });
  }

  void glu() {
    Samples s(device_);
    const Tensor x = random(s, run_.tokens, 2 * run_.glu_width), dx = s.like(x), y = random(s, x.rows, x.cols / 2);
    const std::string name = run_.glu_name();
    time(name, dimensions(y), 0, 3 * y.bytes(), [&] { device_.glu(y, x, run_.gate); });
    time(name + ", backward", dimensions(y), 0, 5 * y.bytes(), [&] { device_.glu_backward(dx, y, x, run_.gate); });
  }

  void embedding() {
    Samples s(device_);
    const Tensor x = random(s, run_.tokens, run_.width), y = s.like(x), table = random(s, run_.vocab_size, x.cols);
    const Tensor gradient = s.zeros(DType::f32, table.rows, table.cols);
    const Scatter scatter = s.scatter(s.random_ids(x.rows, table.rows));
    const Dropout dropout = s.dropout(0.1F, x.rows);
    time("embedding", dimensions(x), 0, 2 * x.bytes(), [&] { device_.embed(y, {table, scatter.ids}, {}, {}); });
    time("embedding, backward", dimensions(x), 0, x.bytes() + 8 * x.size(),
         [&] { device_.embed_backward(gradient, x, scatter); });
    if (run_.drops) time("dropout", dimensions(x), 0, 2 * x.bytes(), [&] { device_.dropout(y, x, dropout); });
  }

  void loss() {
    Samples s(device_);
    const Tensor logits = random(s, run_.logits_rows, round_up(run_.vocab_size, 64)).col_range(0, run_.vocab_size);
    const Tensor sums = s.zeros(DType::i64, 2, ExactSum::kLimbs);
    const CrossEntropy loss{s.integers(s.random_ids(logits.rows, logits.cols)), 0, true, 1, run_.logits_soft_cap};
    time("cross entropy", dimensions(logits), 0, 2 * logits.bytes(),
         [&] { device_.cross_entropy(sums, logits, loss); });
  }

  void gradient_sums() {
    Samples s(device_);
    const Tensor x = s.random(DType::f32, 1, run_.slice_size), limbs = s.zeros(DType::i64, 1, ExactSum::kLimbs);
    const Tensor sum = s.zeros(run_.fixed_point ? DType::i64 : run_.state, 1, x.cols);
    const std::string shape = std::to_string(x.cols);
    time("sum of squares", shape, 0, x.bytes(), [&] { device_.sum_of_squares(limbs, x); });
    time(fmt::format("add to a sum in {}", name_of(sum.dtype)), shape, 0, x.bytes() + 2 * sum.bytes(), [&] {
      if (sum.dtype == DType::i64) return device_.add_fixed_point(sum, limbs.col_range(0, 1), x, {0x1p20F, 0x1p40F});
      sum.dtype == DType::f32 ? device_.add(sum, x) : device_.round_stochastically(sum, x, sum, {});
    });
  }

  void adam() {
    Device& device = backend_.state_device();
    Samples s(device);
    const Tensor gradient = s.random(run_.state, 1, run_.slice_size);
    const AdamState state{s.like(gradient), s.like(gradient), s.like(gradient),
                          run_.dtype == run_.state ? Tensor{} : s.zeros(run_.dtype, 1, gradient.cols)};
    time(backend_.offloads() ? "Adam, on the CPU" : "Adam", std::to_string(gradient.cols), 0,
         7 * gradient.bytes() + state.working_weights.bytes(),
         [&] { device.adam(state, gradient, {.step_size = 1e-3F}); });
  }

  // Between replicas, a rank sums each of its segments of the unit.
  void collective(const CollectiveKind& kind, const Slicing& slicing, int unit, const Unit& described) {
    std::deque<CollectiveTrial> trials;
    std::vector<int> members;
    const auto add = [&](int64_t size, int ranks, int member) {
      trials.emplace_back(kind, device_, size, ranks);
      members.push_back(member);
    };
    if (kind.is_between_replicas()) {
      for (const auto& [local, team] : slicing.segments(unit)) add(local.size(), slicing.groups(), team);
    } else if (mesh_.shard().size() > 1) {
      add(slicing.padded_size(unit), mesh_.shard().size(), mesh_.shard().rank());
    }
    time(kind.name(), fmt::format("{}, as {}", described.size, described.name), 0, described.size * size_of(kind.dtype),
         [&] {
           Ticket last;
           for (size_t i = 0; i < trials.size(); ++i)
             last = trials[i].start(*backend_.collectives, members[i]).or_else(last);
           backend_.collectives->wait(last);
         });
    // A rank that has no part in it would make it look fast.
    timings.back().seconds = slowest(timings.back().seconds);
  }

  // Of a layer's queries, or of what attention makes of them.
  void token_exchange(TokenExchange& exchange) {
    const OpShapes::Attention& layer = run_.attentions.front();
    const int64_t width = exchange.size() * layer.heads * layer.head_dim;
    CollectiveTrial trial({CollectiveKind::Call::all_to_all, run_.dtype}, device_, run_.tokens * width,
                          exchange.size());
    time(fmt::format("exchange of tokens in {}", name_of(run_.dtype)), fmt::format("{} x {}", run_.tokens, width), 0,
         run_.tokens * width * size_of(run_.dtype), [&] { trial.run_through(exchange); });
  }

 private:
  Tensor random(Samples& samples, int64_t rows, int64_t cols) const { return samples.random(run_.dtype, rows, cols); }

  Epilogue epilogue(Samples& samples, Tensor result, const OpShapes::Fused& fused) const {
    Epilogue made{fused.activation};
    if (fused.activation != Activation::none) made.pre_activation = random(samples, result.rows, result.cols);
    if (fused.drops) made.dropout = samples.dropout(0.1F, result.rows);
    if (fused.has_residual) made.residual = fused.in_place ? result : samples.like(result);
    return made;
  }

  double slowest(double seconds) const { return mesh_.world().all().reduced(seconds, Communicator::Op::max); }

  // Collective. After a call that warms up, the median of three batches. All ranks make the same number of calls.
  void time(const std::string& op, const std::string& shape, int64_t flops, int64_t bytes,
            const std::function<void()>& call) {
    const auto batch = [&](int64_t calls) {
      device_.synchronize();
      mesh_.world().all().barrier();
      const Stopwatch watch;
      for (int64_t i = 0; i < calls; ++i) call();
      device_.synchronize();
      return watch.seconds() / static_cast<double>(calls);
    };
    activity::set_detail(op);
    batch(1);
    double seconds = batch(1);
    if (const double longest = slowest(seconds); longest < kSlowSeconds) {
      const auto calls = static_cast<int64_t>(std::clamp<double>(kBatchSeconds / longest, 1, kMostCalls));
      std::array times{batch(calls), batch(calls), batch(calls)};
      std::ranges::sort(times);
      seconds = times[1];
    }
    activity::set_detail("");
    timings.push_back({op, shape, static_cast<double>(flops), static_cast<double>(bytes), seconds});
  }

  const OpShapes& run_;
  const Mesh& mesh_;
  const Backend& backend_;
  Device& device_;
};

}  // namespace

std::vector<Timing> time_ops_and_collectives(const ShardedModel& model, const TrainOptions& options, const Mesh& mesh,
                                             const Backend& backend) {
  const OpShapes shapes = op_shapes(model, options, mesh.layout());
  backend.device->reserve(model.model.workload());
  Timer timer(shapes, mesh, backend);
  timer.embedding();
  for (const OpShapes::Norm& norm : shapes.norms) timer.norm(norm);
  for (const OpShapes::Attention& attention : shapes.attentions) timer.attention(attention);
  for (const OpShapes::Matmul& matmul : shapes.matmuls) timer.matmul(matmul);
  if (shapes.glu_width > 0) timer.glu();
  timer.loss();
  timer.gradient_sums();
  timer.adam();
  for (const CollectiveKind& kind : collective_kinds(options, mesh.layout())) {
    const auto time_units = [&](const std::vector<Unit>& units, const Slicing& slicing) {
      std::set<int64_t> sizes;
      for (int unit = 0; unit < std::ssize(units); ++unit) {
        if (slicing.parts(unit) > 1 && !kind.is_between_replicas()) continue;  // it is never whole on a rank
        if (sizes.insert(units[unit].size).second) timer.collective(kind, slicing, unit, units[unit]);
      }
    };
    time_units(model.model.table().units(), model.slicing);
    if (model.frozen && kind.call == CollectiveKind::Call::all_gather)
      time_units(model.model.frozen_table().units(), model.frozen->slicing);
  }
  if (TokenExchange* exchange = model.model.context_group().exchange) timer.token_exchange(*exchange);
  return timer.timings;
}

}  // namespace weft
