#pragma once

#include <cuda_runtime_api.h>

#include <array>
#include <compare>
#include <memory>
#include <string>

#include "kernels/tensor.hpp"

// cuDNN's attention, behind an interface that the emulator can fake. It is causal self-attention on sequences of one
// length, in a 16-bit type, with no dropout.
namespace weft::cuda {

// The tensors of a call. The forward pass uses those up to `stats`.
enum class Port { q, k, v, y, stats, dy, dq, dk, dv };
inline constexpr int kPorts = static_cast<int>(Port::dv) + 1;

template <class Value>
struct ByPort {
  Value& operator[](Port port) { return values[static_cast<int>(port)]; }
  const Value& operator[](Port port) const { return values[static_cast<int>(port)]; }
  auto operator<=>(const ByPort&) const = default;

  std::array<Value, kPorts> values{};
};

constexpr bool has_key_heads(Port port) {
  return port == Port::k || port == Port::v || port == Port::dk || port == Port::dv;
}

// The statistics are contiguous fp32 [sequences, heads, length]: the natural logarithm of the softmax's normaliser.
// Every other tensor is [sequences * length, its heads * head_dim], with rows aligned to 16 bytes.
struct FusedShape {
  bool backward = false;
  DType dtype = DType::bf16;
  int64_t sequences = 0;
  int64_t length = 0;
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t head_dim = 0;
  ByPort<int64_t> strides;

  auto operator<=>(const FusedShape&) const = default;
};

class FusedGraph {
 public:
  virtual ~FusedGraph() = default;
  virtual int64_t workspace_bytes() const = 0;

  // Queues the pass. Its results are the same every time.
  virtual void run(const ByPort<void*>& tensors, void* workspace) = 0;
};

class FusedAttention {
 public:
  virtual ~FusedAttention() = default;
  virtual std::string name() const = 0;

  // Slow. Throws an Error with the library's reason if it refuses the shape. A graph must not outlive this object.
  virtual std::unique_ptr<FusedGraph> build(const FusedShape& shape) = 0;
};

// Whether this build has the library. If not, opening it throws an Error that says what to install.
bool has_fused_attention();
std::unique_ptr<FusedAttention> open_fused_attention(cudaStream_t stream);

}  // namespace weft::cuda
