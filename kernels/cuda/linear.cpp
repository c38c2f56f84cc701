#include <algorithm>
#include <array>

#include "core/log.hpp"
#include "kernels/cuda/cuda_device.hpp"

namespace weft::cuda {
namespace {

// The fast 16-bit kernels want rows of whole 16-byte packs, and a vocabulary such as GPT-2's 50,257 is not one. A
// long dimension that runs along rows is therefore cut into a multiple of 8 and a short rest.
int64_t even_part(int64_t size, DType dtype) {
  constexpr int64_t kLong = 1024;
  return size < kLong || dtype == DType::f32 ? size : size / 8 * 8;
}

bool has_aligned_rows(ConstTensor matrix) {
  const auto bytes = static_cast<uintptr_t>((matrix.cols | matrix.stride) * size_of(matrix.dtype));
  return matrix.empty() || (reinterpret_cast<uintptr_t>(matrix.data) | bytes) % 16 == 0;
}

// cuBLASLt rounds a 16-bit matmul before it adds to it in place, and before it adds a bias to unaligned rows.
bool would_round_twice(const Matmul& p) {
  if (p.d.dtype == DType::f32 || (p.c.empty() && p.bias.empty())) return false;
  return p.c.data == p.d.data ||
         !std::ranges::all_of(std::array<ConstTensor, 5>{p.a, p.b, p.c, p.d, p.bias}, has_aligned_rows);
}

ConstTensor columns(ConstTensor matrix, Range range, bool transposed = false) {
  if (matrix.empty()) return {};
  return transposed ? matrix.row_range(range.begin, range.size()) : matrix.col_range(range.begin, range.size());
}

ConstTensor rows(ConstTensor matrix, Range range, bool transposed = false) {
  return columns(matrix, range, !transposed);
}

Matmul column_part(Matmul part, Range range) {
  part.d = part.d.col_range(range.begin, range.size());
  part.b = columns(part.b, range, part.b_transposed);
  part.c = columns(part.c, range);
  part.bias = columns(part.bias, range);
  return part;
}

Matmul row_part(Matmul part, Range range) {
  part.d = part.d.row_range(range.begin, range.size());
  part.a = rows(part.a, range, part.a_transposed);
  part.c = rows(part.c, range);
  return part;
}

Matmul depth_part(Matmul part, Range range) {
  part.a = columns(part.a, range, part.a_transposed);
  part.b = rows(part.b, range, part.b_transposed);
  return part;
}

}  // namespace

void CudaDevice::multiply(const Matmul& matmul) {
  const Tensor d = matmul.d;
  const DType dtype = matmul.a.dtype;
  if (const int64_t cut = even_part(d.cols, dtype); cut < d.cols) {
    multiply(column_part(matmul, {0, cut}));
    return multiply(column_part(matmul, {cut, d.cols}));
  }
  if (const int64_t cut = even_part(d.rows, dtype); matmul.a_transposed && cut < d.rows) {
    multiply(row_part(matmul, {0, cut}));
    return multiply(row_part(matmul, {cut, d.rows}));
  }
  if (const int64_t cut = even_part(matmul.depth(), dtype); !matmul.a_transposed && cut < matmul.depth()) {
    if (d.dtype != DType::f32) return multiply_through_fp32(matmul, {.residual = matmul.c}, Pass::forward);
    multiply(depth_part(matmul, {0, cut}));
    Matmul rest = depth_part(matmul, {cut, matmul.depth()});
    rest.c = d;
    return multiply(rest);
  }

  if (would_round_twice(matmul)) return multiply_through_fp32(matmul, {.residual = matmul.c}, Pass::forward);
  multiply_whole(matmul);
}

void CudaDevice::multiply_whole(const Matmul& matmul) {
  const Tensor d = matmul.d;
  if (cublaslt_.try_run(matmul)) return;
  if (!matmul.bias.empty()) return multiply_through_fp32(matmul, {.residual = matmul.c}, Pass::forward);
  constexpr double kCostlyMultiplications = 1e8;
  if (static_cast<double>(d.size()) * static_cast<double>(matmul.depth()) > kCostlyMultiplications &&
      !std::exchange(warned_of_plain_matmul_, true)) {
    log::warn("cuBLASLt has no algorithm for a {} x {} x {} matmul in {}, so a much slower kernel computes it. {}",
              d.rows, d.cols, matmul.depth(), name_of(matmul.a.dtype),
              matmul.a.dtype == DType::bf16 && properties().major < 8
                  ? "This GPU has no bf16, which --optimizer muon uses."
                  : "Widths that are multiples of 8 avoid this.");
  }
  plain_matmul(matmul);
}

// cuBLASLt adds c before the activation, and its ReLU keeps a bit mask rather than the input, so only this one fits.
// Its GELU is an approximation, which is too coarse for fp32. Only the data-centre GPUs from Hopper on have fast
// kernels with it; on others the library adds a pass of its own or takes a slower matmul.
bool CudaDevice::try_fused_gelu(Matmul matmul, const Epilogue& epilogue, Fusion fusion) {
  if (epilogue.activation != Activation::gelu_tanh || epilogue.dropout.active() || !epilogue.residual.empty()) {
    return false;
  }
  matmul.fusion = fusion;
  matmul.extra = epilogue.pre_activation;
  const bool is_fast = properties().major == 9 || properties().major == 10;
  return is_fast && matmul.d.dtype != DType::f32 && has_aligned_rows(matmul.extra) && !would_round_twice(matmul) &&
         cublaslt_.try_run(matmul);
}

void CudaDevice::multiply_through_fp32(Matmul matmul, const Epilogue& epilogue, Pass pass) {
  const Tensor result = std::exchange(matmul.d, scratch(DType::f32, matmul.d.rows, matmul.d.cols));
  const ConstTensor bias = std::exchange(matmul.bias, {});
  matmul.c = {};
  multiply(matmul);
  apply_epilogue(result, matmul.d, bias, epilogue, pass);
}

// On every path the result is rounded to the working type once.
void CudaDevice::multiply_with_epilogue(Matmul matmul, const Epilogue& epilogue, Pass pass) {
  const bool activates = epilogue.activation != Activation::none;
  if (!activates && !epilogue.dropout.active()) {
    matmul.c = epilogue.residual;
    return multiply(matmul);
  }
  if (try_fused_gelu(matmul, epilogue, pass == Pass::forward ? Fusion::gelu : Fusion::gelu_gradient)) return;

  const Tensor result = matmul.d;
  const bool only_selects =
      epilogue.activation == Activation::relu && !epilogue.dropout.active() && epilogue.residual.empty();
  if ((result.dtype != DType::f32 && !only_selects) || epilogue.residual.data == result.data) {
    return multiply_through_fp32(matmul, epilogue, pass);
  }
  if (activates && pass == Pass::forward && !epilogue.pre_activation.empty()) matmul.d = epilogue.pre_activation;
  multiply(matmul);
  apply_epilogue(result, matmul.d, {}, epilogue, pass);
}

void CudaDevice::matmul(Tensor y, const ScaledMatmul& terms) {
  multiply_whole({.d = y,
                  .a = terms.left,
                  .a_transposed = terms.left_transposed,
                  .b = terms.right,
                  .b_transposed = terms.right_transposed,
                  .c = terms.addend,
                  .alpha = terms.alpha,
                  .beta = terms.beta});
}

void CudaDevice::linear(Tensor y, ConstTensor x, LinearWeights weights, const Epilogue& epilogue) {
  multiply_with_epilogue({.d = y, .a = x, .b = weights.matrix, .b_transposed = true, .bias = weights.bias}, epilogue,
                         Pass::forward);
}

void CudaDevice::linear_input_gradient(Tensor dx, ConstTensor dy, ConstTensor matrix, const Epilogue& epilogue) {
  multiply_with_epilogue({.d = dx, .a = dy, .b = matrix}, epilogue, Pass::backward);
}

void CudaDevice::linear_weight_gradient(LinearGradients gradients, ConstTensor dy, ConstTensor x) {
  Matmul matmul{.d = gradients.matrix, .a = dy, .a_transposed = true, .b = x};
  if (!gradients.accumulation.overwrite) matmul.c = gradients.matrix;
  // First, while dy is in the cache. cuBLASLt's epilogue for these sums is a kernel of its own too, and a slower one.
  if (!gradients.bias.empty()) sum_columns({gradients.bias, gradients.accumulation}, dy);
  multiply(matmul);
}

void CudaDevice::grouped_linear(Tensor y, ConstTensor x, GroupWeights matrices, GroupOffsets offsets) {
  for (int64_t group = 0; group + 1 < std::ssize(offsets); ++group) {
    const ConstTensor own = group_rows(x, offsets, group);
    if (own.rows > 0) linear(group_rows(y, offsets, group), own, {matrices.of(group)}, {});
  }
}

void CudaDevice::grouped_input_gradient(Tensor dx, ConstTensor dy, GroupWeights matrices, GroupOffsets offsets) {
  for (int64_t group = 0; group + 1 < std::ssize(offsets); ++group) {
    const ConstTensor own = group_rows(dy, offsets, group);
    if (own.rows > 0) linear_input_gradient(group_rows(dx, offsets, group), own, matrices.of(group), {});
  }
}

void CudaDevice::grouped_weight_gradient(GroupGradients gradients, ConstTensor dy, ConstTensor x, GroupOffsets offsets,
                                         bool overwrite) {
  for (int64_t group = 0; group + 1 < std::ssize(offsets); ++group) {
    const ConstTensor own = group_rows(dy, offsets, group);
    if (own.rows > 0) {
      linear_weight_gradient({gradients.of(group), {}, {overwrite}}, own, group_rows(x, offsets, group));
    } else if (overwrite) {
      zero(gradients.of(group));
    }
  }
}

}  // namespace weft::cuda
