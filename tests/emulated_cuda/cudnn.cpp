// Stands in for kernels/cuda/cudnn_attention.cpp, not for cuDNN itself: this tests what is routed to the library and
// how its faults are met, and says nothing of the graphs that Weft builds.
#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <vector>

#include "emulated_cuda/emulator.hpp"
#include "emulated_cuda/libraries.hpp"
#include "emulated_cuda/numbers.hpp"
#include "kernels/cuda/fused_attention.hpp"

namespace weft::emulated {
namespace {

using cuda::ByPort;
using cuda::FusedShape;
using cuda::Port;

// One head of one sequence in one tensor, as fp32 [length, head_dim].
struct Head {
  Head(const FusedShape& of, const ByPort<void*>& tensors, Port port, int64_t sequence, int64_t head)
      : shape(of),
        data(static_cast<uint16_t*>(tensors[port]) + sequence * of.length * of.strides[port] + head * of.head_dim),
        stride(of.strides[port]),
        values(of.length * of.head_dim) {}

  Head& read() {
    for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = read_number(data, shape.dtype, place_of(i));
    return *this;
  }
  void write(float factor = 1) const {
    for (int64_t i = 0; i < std::ssize(values); ++i) write_number(data, shape.dtype, place_of(i), factor * values[i]);
  }
  int64_t place_of(int64_t i) const { return i / shape.head_dim * stride + i % shape.head_dim; }

  float dot(int64_t row, const Head& other, int64_t other_row) const {
    float sum = 0;
    const int64_t size = shape.head_dim;
    for (int64_t i = 0; i < size; ++i) sum += values[row * size + i] * other.values[other_row * size + i];
    return sum;
  }
  void add(int64_t row, float factor, const Head& other, int64_t other_row) {
    const int64_t size = shape.head_dim;
    for (int64_t i = 0; i < size; ++i) values[row * size + i] += factor * other.values[other_row * size + i];
  }

  const FusedShape& shape;
  uint16_t* data;
  int64_t stride;
  std::vector<float> values;
};

void attend(const FusedShape& shape, const ByPort<void*>& tensors, int64_t sequence, int64_t kv_head, float error) {
  const auto head_of = [&](Port port, int64_t head) { return Head(shape, tensors, port, sequence, head); };
  const float scale = 1 / std::sqrt(static_cast<float>(shape.head_dim));
  const int64_t group = shape.heads / shape.kv_heads;
  const Head k = head_of(Port::k, kv_head).read();
  const Head v = head_of(Port::v, kv_head).read();
  const auto stats_of = [&](int64_t head) {
    return static_cast<float*>(tensors[Port::stats]) + (sequence * shape.heads + head) * shape.length;
  };

  if (!shape.backward) {
    for (int64_t head = kv_head * group; head < (kv_head + 1) * group; ++head) {
      const Head q = head_of(Port::q, head).read();
      Head y = head_of(Port::y, head);
      for (int64_t i = 0; i < shape.length; ++i) {
        std::vector<float> scores(i + 1);
        for (int64_t j = 0; j <= i; ++j) scores[j] = scale * q.dot(i, k, j);
        const float max = std::ranges::max(scores);
        float sum = 0;
        for (const float score : scores) sum += std::exp(score - max);
        stats_of(head)[i] = max + std::log(sum);
        for (int64_t j = 0; j <= i; ++j) y.add(i, std::exp(scores[j] - max) / sum, v, j);
      }
      y.write();
    }
    return;
  }

  Head dk = head_of(Port::dk, kv_head);
  Head dv = head_of(Port::dv, kv_head);
  for (int64_t head = kv_head * group; head < (kv_head + 1) * group; ++head) {
    const Head q = head_of(Port::q, head).read();
    const Head y = head_of(Port::y, head).read();
    const Head dy = head_of(Port::dy, head).read();
    Head dq = head_of(Port::dq, head);
    for (int64_t i = 0; i < shape.length; ++i) {
      const float mean = dy.dot(i, y, i);
      for (int64_t j = 0; j <= i; ++j) {
        const float probability = std::exp(scale * q.dot(i, k, j) - stats_of(head)[i]);
        const float slope = scale * probability * (dy.dot(i, v, j) - mean);
        dq.add(i, slope, k, j);
        dk.add(j, slope, q, i);
        dv.add(j, probability, dy, i);
      }
    }
    dq.write();
  }
  dk.write(1 + error);
  dv.write();
}

// What the library does in its workspace is not known, and is left out.
void trace_pass(const FusedShape& shape) {
  const int64_t rows = shape.sequences * shape.length;
  const int64_t queries = rows * shape.heads * shape.head_dim * size_of(shape.dtype);
  const int64_t inputs = queries + 2 * rows * shape.kv_heads * shape.head_dim * size_of(shape.dtype);
  const int64_t outputs = queries + rows * shape.heads * size_of(DType::f32);
  if (shape.backward) return trace("cudnn_backward", inputs + outputs + queries, inputs);
  trace("cudnn_forward", inputs, outputs);
}

class Graph final : public cuda::FusedGraph {
 public:
  Graph(const FusedShape& shape, cudaStream_t stream) : shape_(shape), stream_(stream) {}

  // As the real deterministic backward pass, it keeps a 16-bit number for every pair of positions.
  int64_t workspace_bytes() const override {
    const int64_t pairs = shape_.sequences * shape_.heads * shape_.length * shape_.length;
    return !shape_.backward ? 0 : fake_cudnn().fault == "greedy" ? int64_t{1} << 40 : 2 * pairs;
  }

  void run(const ByPort<void*>& tensors, void* workspace) override {
    for (void* tensor : tensors.values) {
      if (reinterpret_cast<uintptr_t>(tensor) % 16 != 0) fail("cuDNN was given a misaligned tensor");
    }
    const int64_t used = workspace_bytes();
    if (used > 0 && !is_device_memory(workspace, used)) fail("cuDNN was given too little workspace");
    ++fake_cudnn().runs;
    trace_pass(shape_);
    if (settings().dry) return;
    enqueue(stream_, [=, shape = shape_, error = fake_cudnn().fault == "disagrees" ? 0.1F : 0.0F] {
      if (used > 0) std::memset(workspace, 0xFF, used);
      for (int64_t sequence = 0; sequence < shape.sequences; ++sequence) {
        for (int64_t head = 0; head < shape.kv_heads; ++head) attend(shape, tensors, sequence, head, error);
      }
    });
  }

 private:
  FusedShape shape_;
  cudaStream_t stream_;
};

class Library final : public cuda::FusedAttention {
 public:
  explicit Library(cudaStream_t stream) : stream_(stream) {}

  std::string name() const override { return "the emulator's cuDNN"; }

  std::unique_ptr<cuda::FusedGraph> build(const FusedShape& shape) override {
    if (settings().capability < 80 || shape.dtype == DType::f32 || shape.head_dim % 8 != 0 || shape.head_dim > 128) {
      fail("cuDNN was asked for a shape that it is known to refuse");
    }
    ++fake_cudnn().graphs;
    if (shape.backward && fake_cudnn().fault == "refuses") throw Error("no engine supports the graph");
    return std::make_unique<Graph>(shape, stream_);
  }

 private:
  cudaStream_t stream_;
};

}  // namespace

FakeCudnn& fake_cudnn() {
  const char* fault = std::getenv("WEFT_EMULATOR_CUDNN");
  static FakeCudnn instance{fault != nullptr ? fault : ""};
  return instance;
}

}  // namespace weft::emulated

namespace weft::cuda {

bool has_fused_attention() {
  return emulated::fake_cudnn().fault != "absent";
}

std::unique_ptr<FusedAttention> open_fused_attention(cudaStream_t stream) {
  if (!has_fused_attention()) throw Error("this build has no cuDNN");
  return std::make_unique<emulated::Library>(stream);
}

}  // namespace weft::cuda
