#pragma once

#include <array>
#include <initializer_list>

#include "kernels/cuda/runtime.hpp"

namespace weft::cuda {

// Sums down the columns of a matrix, for the gradients of biases and gains. The rows are cut into parts, and a kernel
// leaves each part's sums here. A later launch adds the parts in a fixed order, for all the sums that are waiting. The
// last blocks of the first kernel could do that too, but one after another, behind memory fences.
class PartialSums {
 public:
  static constexpr int kMostWaiting = 16;  // a block with cross-attention has 13

  explicit PartialSums(CudaRuntime& runtime) : runtime_(runtime) {}

  void reserve(int64_t bytes);

  // The fp32 matrix for the next kernel to fill: a row for each part, with the sums side by side for those of the
  // fp32[1, C] `results` that are present.
  Tensor take(std::initializer_list<Tensor> results, int64_t parts, bool overwrite);

  // For a kernel that always leaves these sums. If the result is absent they get their columns, and are never added.
  static Tensor or_unwanted(Tensor result, int64_t cols) {
    return result.empty() ? Tensor{nullptr, DType::f32, 1, cols, cols} : result;
  }

  // Adds up all that was taken.
  void finish();

 private:
  struct Waiting {
    Tensor result;
    ConstTensor parts;
    bool overwrite = false;
  };

  CudaRuntime& runtime_;
  Buffer memory_;
  int64_t size_ = 0;  // these two in bytes
  int64_t used_ = 0;
  std::array<Waiting, kMostWaiting> waiting_;
  int count_ = 0;
};

}  // namespace weft::cuda
