#pragma once

#include "kernels/cuda/attention_router.hpp"
#include "kernels/cuda/matmul.hpp"
#include "kernels/cuda/partial_sums.hpp"
#include "kernels/cuda/runtime.hpp"

namespace weft::cuda {

// Scratch memory for each query and head in the backward pass of Weft's own attention.
inline constexpr int64_t kAttentionRecordBytes = 16;

// No op waits for the GPU.
class CudaDevice : public CudaRuntime {
 public:
  explicit CudaDevice(const CudaOptions& options);

  std::string arithmetic() const override;
  int64_t scratch_bytes(const Workload& workload) const override;
  void reserve(const Workload& workload) override;
  void set_veto(const Veto& veto) override { veto_ = veto; }
  std::string drop_fast_path() override;

#define WEFT_OP(...) __VA_ARGS__ override
#include "kernels/op_list.hpp"

 private:
  enum class Pass { forward, backward };

  // Memory for one op, which the next overwrites.
  std::byte* scratch(int64_t bytes);
  Tensor scratch(DType dtype, int64_t rows, int64_t cols);
  int64_t op_scratch_bytes(const Workload& workload) const;

  // A matmul with no fusion but its bias, by cuBLASLt or, if that has no algorithm, by plain_matmul().
  void multiply(const Matmul& matmul);
  void multiply_whole(const Matmul& matmul);  // with no cut, and no care for how often it rounds
  void plain_matmul(const Matmul& matmul);
  bool try_fused_gelu(Matmul matmul, const Epilogue& epilogue, Fusion fusion);
  void multiply_through_fp32(Matmul matmul, const Epilogue& epilogue, Pass pass);
  void multiply_with_epilogue(Matmul matmul, const Epilogue& epilogue, Pass pass);

  // y = the epilogue of matmul + bias. The matmul is in y's type or fp32, and may be y or the pre-activation.
  void apply_epilogue(Tensor y, ConstTensor matmul, ConstTensor bias, const Epilogue& epilogue, Pass pass);

  // bias[1, C] += the sums of the columns of x[R, C].
  void sum_columns(BiasGradient gradient, ConstTensor x);
  template <bool kCentred>
  void norm_backward(Tensor dx, const NormGradients& gradients, ConstTensor dy, ConstTensor x, ConstTensor stats,
                     const NormWeights& weights, ConstTensor residual);
  int64_t max_partial_sums() const { return int64_t{2} * properties().multiProcessorCount; }

  void own_attention(Tensor y, Tensor stats, const AttentionInputs& inputs);
  void own_attention_backward(AttentionGradients gradients, ConstTensor dy, ConstTensor y, ConstTensor stats,
                              const AttentionInputs& inputs);
  void choose_attention(const Workload& workload);
  std::string try_cudnn(const AttentionCuts& trial, AttentionPath path);

  Buffer scratch_;
  int64_t scratch_size_ = 0;
  PartialSums partial_sums_{*this};
  CublasLt cublaslt_;
  bool warned_of_plain_matmul_ = false;
  AttentionRouter router_;
  std::string attention_;  // cuDNN's version, if any path takes it
  Veto veto_;
};

}  // namespace weft::cuda
