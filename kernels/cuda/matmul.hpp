#pragma once

#include <memory>

#include "kernels/cuda/runtime.hpp"

namespace weft::cuda {

// What cuBLASLt does at the end of a matmul, beyond adding c and the bias. Its GELU is the tanh form.
enum class Fusion {
  none,
  gelu,           // writes its input to `extra`, then applies GELU
  gelu_gradient,  // multiplies by GELU's slope at `extra`
};

// Row-major d[M, N] = alpha * a[M, K] * b[K, N] + beta * c + bias, summed in fp32. A transposed operand is stored the
// other way round.
struct Matmul {
  Tensor d;  // of the operands' type, or fp32
  ConstTensor a;
  bool a_transposed = false;
  ConstTensor b;
  bool b_transposed = false;
  ConstTensor c;     // like d, and may be d; or absent
  ConstTensor bias;  // [1, N], or absent
  Fusion fusion = Fusion::none;
  Tensor extra;
  float alpha = 1;  // only CudaDevice::multiply_whole() heeds these two
  float beta = 1;

  int64_t depth() const { return a_transposed ? a.rows : a.cols; }
};

// cuBLASLt on the compute stream. The algorithm depends only on the matmul's shape and alignment and on the runtime's
// matmul_multiprocessors(), never on a timing or on earlier calls, so results repeat.
class CublasLt {
 public:
  explicit CublasLt(CudaRuntime& runtime);
  ~CublasLt();

  static size_t version();
  int64_t workspace_bytes() const;

  // Queues the matmul, unless the library has no algorithm for it.
  [[nodiscard]] bool try_run(const Matmul& matmul);

  // From now on try_run() refuses fusions, and after a second call biases too. Returns what it gave up, if anything.
  std::string drop_epilogue();

 private:
  struct State;
  bool takes_fusions_ = true;
  bool takes_biases_ = true;
  std::unique_ptr<State> state_;
};

}  // namespace weft::cuda
