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
  bool pairs;  // products may take pairs of bf16
  float* scratch;
};

class CpuDevice : public Device {
 public:
  explicit CpuDevice(int threads);

  const DeviceInfo& info() const override { return info_; }
  double peak_flops(DType dtype) const override;
  Buffer allocate(int64_t bytes, Memory memory) override;
  int64_t scratch_bytes(const Workload& workload) const override;
  void reserve(const Workload& workload) override;
  void upload(Tensor to, const void* from) override;
  void download(void* to, ConstTensor from) override;
  void synchronize() override {}

  void linear(Tensor y, ConstTensor x, LinearWeights weights, const Epilogue& epilogue) override;
  void linear_input_gradient(Tensor dx, ConstTensor dy, ConstTensor matrix, const Epilogue& epilogue) override;
  void linear_weight_gradient(LinearGradients gradients, ConstTensor dy, ConstTensor x) override;
  void dropout(Tensor y, ConstTensor x, const Dropout& dropout) override;
  void layer_norm(Tensor y, Tensor stats, ConstTensor x, NormWeights weights) override;
  void layer_norm_backward(Tensor dx, NormGradients gradients, ConstTensor dy, ConstTensor x, ConstTensor stats,
                           ConstTensor gain, ConstTensor residual) override;
  void rms_norm(Tensor y, Tensor stats, ConstTensor x, NormWeights weights) override;
  void rms_norm_backward(Tensor dx, NormGradients gradients, ConstTensor dy, ConstTensor x, ConstTensor stats,
                         ConstTensor gain, ConstTensor residual) override;
  void rotate(Tensor x, const Rotation& rotation) override;
  void swiglu(Tensor y, ConstTensor x) override;
  void swiglu_backward(Tensor dx, ConstTensor dy, ConstTensor x) override;
  void embed(Tensor y, const Lookup& tokens, const Lookup& positions, const Dropout& dropout) override;
  void embed_backward(Tensor gradient, ConstTensor dy, const Scatter& scatter) override;
  void attention(Tensor y, Tensor stats, const AttentionInputs& inputs) override;
  void attention_backward(AttentionGradients gradients, ConstTensor dy, ConstTensor y, ConstTensor stats,
                          const AttentionInputs& inputs) override;
  void cross_entropy(Tensor sums, Tensor logits, const CrossEntropy& loss) override;
  void top_tokens(TopTokens top, ConstTensor logits, float temperature, int32_t given_id) override;
  void sum_of_squares(Tensor sum, ConstTensor x) override;
  void adam(const AdamState& state, ConstTensor gradient, const AdamStep& step) override;
  void add(Tensor sum, ConstTensor x) override;
  void scale_add(Tensor y, float a, ConstTensor x, float b) override;
  void add_fixed_point(Tensor sum, Tensor faults, ConstTensor terms, FixedPoint format) override;
  void from_fixed_point(Tensor y, ConstTensor x, float scale) override;
  void copy(Tensor y, ConstTensor x) override;
  void zero(Tensor y) override;

 private:
  // What each thread needs, in floats.
  int64_t scratch_floats(const Workload& workload) const;
  int64_t linear_scratch() const;
  static int64_t attention_scratch(int64_t keys, int64_t head_dim);
  static int64_t norm_scratch(int64_t width);
  static int64_t loss_scratch(int64_t vocab_size);

  // Whether oneDNN's bf16 products agree with Weft's fp32 ones.
  bool library_bf16_works();

  // Computes a product tile by tile, and finishes each while it is in cache.
  void multiply(const Output& output, const Product& product, Tensor left_sums = {});

  // Calls body(HeadTask) for every sequence and each of `heads`, in parallel.
  template <class Body>
  void for_each_head(const AttentionInputs& inputs, int64_t heads, const Body& body);

  Team team_;
  std::vector<Matmul> matmuls_;  // one for each thread
  bool paired_;                  // Weft's own kernels multiply bf16 in pairs
  bool library_fp32_;            // these two say which large products are oneDNN's
  bool library_bf16_;
  bool library_checked_ = false;  // at the first bf16 product, since that makes megabytes of code
  DeviceInfo info_;
  mutable double core_flops_ = 0;  // measured on first use
};

}  // namespace weft::cpu
