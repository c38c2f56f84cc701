#pragma once

#include <functional>
#include <memory>
#include <string>

#include "kernels/ops.hpp"

namespace weft {

enum class Memory { device, pinned };  // pinned is host memory that the device can copy from and to

// Owns an allocation. It must not outlive its device.
using Buffer = std::unique_ptr<std::byte, std::function<void(std::byte*)>>;
inline constexpr int64_t kBufferAlignment = 256;

struct DeviceInfo {
  std::string kind;                      // "cpu" or "cuda"
  std::string description;               // for the log: the processor, and what the kernels use of it
  bool is_host = false;                  // device memory is ordinary memory, and work is done when a call returns
  int64_t logits_bytes = 0;              // how many bytes of logits to compute at a time
  std::string matmuls;                   // devices for which this is the same get the same bits from matmul()
  int64_t most_logits_rows = INT64_MAX;  // if more at a time would gain nothing
};

// The largest shapes that ops will be given, from which a device sizes its scratch memory.
struct Workload {
  DType dtype = DType::f32;
  int64_t tokens = 0;  // in a micro-batch
  int64_t sequences = 0;
  int64_t length = 0;  // of a sequence
  int64_t width = 0;
  int64_t ffn_width = 0;
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t head_dim = 0;
  int64_t vocab_size = 0;
  int64_t logits_rows = 0;  // rows of logits computed at a time
  bool attention_dropout = false;
  bool has_backward = true;
  bool has_encoder = false;
  int64_t attention_layers = 0;
  int64_t windowed_layers = 0;  // those of them whose window is shorter than `length`
  bool attention_soft_cap = false;
  float attention_scale = 0;  // as in AttentionInputs

  // With context parallelism, `tokens` are one of this many parts of a micro-batch. Attention gets the rows of all the
  // parts, and `heads` and `kv_heads` are those that this device has of a layer's.
  int64_t context_parts = 1;

  int64_t attention_rows() const { return tokens * context_parts; }
};

// A processor and its memory. Ops and copies are queued, and run in the order of the calls; only synchronize() waits
// for them. The CPU simply runs them at once. One thread uses a device.
class Device : public Ops {
 public:
  virtual const DeviceInfo& info() const = 0;

  // Devices for which this is the same get the same bits from every op. It is complete after reserve().
  virtual std::string arithmetic() const { return info().description + info().matmuls; }

  // In FLOP/s, or 0 if it is not known.
  virtual double peak_flops(DType dtype) const = 0;

  // Aligned to kBufferAlignment, with undefined contents.
  virtual Buffer allocate(int64_t bytes, Memory memory) = 0;

  // After reserve(), ops within the workload allocate nothing. Beyond it, the scratch memory grows.
  virtual int64_t scratch_bytes(const Workload& workload) const = 0;
  virtual void reserve(const Workload& workload) = 0;

  // Makes the ranks of a job choose the same kernels, and so makes reserve() collective. The device calls `veto` once
  // for each choice in a reserve() with its objection, and gets back any rank's. An empty string means none.
  using Veto = std::function<std::string(const std::string& objection)>;
  virtual void set_veto(const Veto& /*veto*/) {}

  // Whether collectives may run beside the ops that follow, as at first they may. It can change a matmul's rounding.
  virtual void expect_collectives(bool /*expected*/) {}

  // For a device whose ops have given a wrong result. Gives up an optional fast path, and returns its name, or nothing
  // if none is left.
  virtual std::string drop_fast_path() { return ""; }

  // Copies between a flat tensor and host memory, which must stay untouched until synchronize(). Only copies of
  // pinned memory are sure not to block.
  virtual void upload(Tensor to, const void* from) = 0;
  virtual void download(void* to, ConstTensor from) = 0;

  virtual void synchronize() = 0;
};

std::unique_ptr<Device> open_cpu_device(int threads);

}  // namespace weft
