#pragma once

#include <vector>

#include "kernels/cpu/blocks.hpp"
#include "kernels/cpu/matmul.hpp"
#include "kernels/cpu/team.hpp"

namespace weft::cpu {

// One head of one sequence, for one thread.
struct HeadTask {
  int64_t sequence;
  int64_t head;
  bool pairs;  // matmuls may take pairs of bf16
  float* scratch;
};

class CpuDevice : public Device {
 public:
  explicit CpuDevice(int threads);

  const DeviceInfo& info() const override { return info_; }
  std::string arithmetic() const override { return Device::arithmetic() + (library_fp32_ ? ", fp32 too" : ""); }
  double peak_flops(DType dtype) const override;
  Buffer allocate(int64_t bytes, Memory memory) override;
  int64_t scratch_bytes(const Workload& workload) const override;
  void reserve(const Workload& workload) override;
  void upload(Tensor to, const void* from) override;
  void download(void* to, ConstTensor from) override;
  void synchronize() override {}

#define WEFT_OP(...) __VA_ARGS__ override
#include "kernels/op_list.hpp"

 private:
  // What each thread needs, in floats.
  int64_t scratch_floats(const Workload& workload) const;
  int64_t linear_scratch() const;
  static int64_t attention_scratch(int64_t keys, int64_t head_dim);
  static int64_t norm_scratch(int64_t width);
  static int64_t loss_scratch(int64_t vocab_size);

  // Whether oneDNN's bf16 matmuls agree with Weft's fp32 ones.
  bool library_bf16_works();
  bool library_takes_bf16();

  // Computes a matmul tile by tile, and finishes each while it is in cache.
  void multiply(const Output& output, const Matmul& matmul, Tensor left_sums = {});

  // Calls body(HeadTask) for every sequence and each of `heads`, in parallel.
  template <class Body>
  void for_each_head(const AttentionInputs& inputs, int64_t heads, const Body& body);

  Team team_;
  std::vector<OneDnn> onednn_;  // one for each thread
  bool paired_;                 // Weft's own kernels multiply bf16 in pairs
  bool library_fp32_;           // these two say which large matmuls are oneDNN's
  bool library_bf16_;
  bool library_checked_ = false;  // at the first bf16 matmul, since that makes megabytes of code
  DeviceInfo info_;
  mutable double core_flops_ = 0;  // measured on first use
};

}  // namespace weft::cpu
