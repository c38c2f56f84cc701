#pragma once

#include "kernels/cuda/attention_router.hpp"
#include "kernels/cuda/matmul.hpp"
#include "kernels/cuda/runtime.hpp"

namespace weft::cuda {

// Scratch memory for each query and head in the backward pass of Weft's own attention.
inline constexpr int64_t kAttentionRecordBytes = 16;

// No op waits for the GPU.
class CudaDevice : public CudaRuntime {
 public:
  explicit CudaDevice(const CudaOptions& options);

  int64_t scratch_bytes(const Workload& workload) const override;
  void reserve(const Workload& workload) override;
  void set_veto(const Veto& veto) override { veto_ = veto; }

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
  enum class Pass { forward, backward };

  // Memory for one op, which the next overwrites.
  std::byte* scratch(int64_t bytes);
  Tensor scratch(DType dtype, int64_t rows, int64_t cols);
  int64_t op_scratch_bytes(const Workload& workload) const;

  // A product with no fusion but its bias, by cuBLASLt or, if that has no algorithm, by plain_product().
  void multiply(const Product& product);
  void plain_product(const Product& product);
  bool try_fused_gelu(Product product, const Epilogue& epilogue, Fusion fusion);
  void multiply_through_fp32(Product product, const Epilogue& epilogue, Pass pass);
  void multiply_with_epilogue(Product product, const Epilogue& epilogue, Pass pass);

  // y = the epilogue of product + bias. The product is in y's type or fp32, and may be y or the pre-activation.
  void apply_epilogue(Tensor y, ConstTensor product, ConstTensor bias, const Epilogue& epilogue, Pass pass);

  // sums[1, C] += the sums of the columns of x[R, C]; or = those.
  void sum_columns(Tensor sums, ConstTensor x, bool overwrite);
  int64_t max_partial_sums() const { return int64_t{2} * properties().multiProcessorCount; }

  void own_attention(Tensor y, Tensor stats, const AttentionInputs& inputs);
  void own_attention_backward(AttentionGradients gradients, ConstTensor dy, ConstTensor y, ConstTensor stats,
                              const AttentionInputs& inputs);
  void choose_attention(const Workload& workload);
  std::string objection_to_cudnn(const Workload& workload);

  Buffer scratch_;
  int64_t scratch_size_ = 0;
  Matmul matmul_;
  bool warned_of_plain_product_ = false;
  AttentionRouter router_;
  Veto veto_;
};

}  // namespace weft::cuda
