#pragma once

#include "kernels/cpu/blocks.hpp"
#include "kernels/cpu/matmul.hpp"

namespace weft::cpu {

inline constexpr int64_t kGrain = 16;                // floats in a cache line, at which a result is cut
inline constexpr int64_t kMultiplyAddsPerWork = 32;  // as Team::run() counts it

// One thread's rectangle of a matmul.
struct MatmulPart {
  Output output;
  Operand left;   // [M, K]
  Operand right;  // [K, N]
  Range rows;
  Range cols;
  Tensor left_sums;  // fp32 [1, M] += the sums of the rows of a transposed left operand; or absent
};

// In floats, for either of the next two.
int64_t packed_matmul_scratch();

// Computes in fp32, whatever the operands' type. They are widened as they are packed, and the epilogue runs on a few
// rows at a time, while those are in the first cache. An element's bits do not depend on the rectangle that it is in.
void multiply_packed(const MatmulPart& part, float* scratch);

// The same for bf16 operands, at twice the speed, where CpuDevice has found that the processor multiplies pairs.
void multiply_paired(const MatmulPart& part, float* scratch);

}  // namespace weft::cpu
