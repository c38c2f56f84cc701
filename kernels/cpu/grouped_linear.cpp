#include "kernels/cpu/cpu_device.hpp"
#include "kernels/cpu/packed_matmul.hpp"

// The groups' matmuls are laid end to end, and each thread takes an equal stretch of their cost. So threads meet once
// for all groups, and most matrices are packed by one thread only.
namespace weft::cpu {
namespace {

// Reading and packing a group's matrix costs about as much as multiplying so many rows by it.
constexpr int64_t kMatrixCost = 32;

int64_t cost_of(GroupOffsets offsets, int64_t group) {
  const int64_t rows = offsets[group + 1] - offsets[group];
  return rows > 0 ? rows + kMatrixCost : 0;
}

}  // namespace

template <class MatmulOf>
void CpuDevice::multiply_groups(GroupOffsets offsets, DType dtype, int64_t matrix_size, const MatmulOf& matmul_of) {
  constexpr int64_t kSteps = 64;  // in a unit of cost, so that even one small group can be shared
  const int64_t groups = std::ssize(offsets) - 1;
  int64_t total = 0;
  for (int64_t group = 0; group < groups; ++group) total += cost_of(offsets, group);
  const bool library = library_multiplies(dtype);
  team_.reserve(linear_scratch());
  team_.run(total * matrix_size / kMultiplyAddsPerWork, [&](Worker worker) {
    const Range share = worker.share(total * kSteps);
    for (int64_t group = 0, start = 0; group < groups; ++group) {
      const int64_t cost = cost_of(offsets, group) * kSteps;
      const Range mine = Range{share.begin - start, share.end - start}.intersect({0, cost});
      start += cost;
      if (mine.empty()) continue;
      MatmulPart part = matmul_of(group);
      part.rows = {0, part.output.result.rows};
      part.cols = {0, part.output.result.cols};
      Range& longer = part.rows.size() > part.cols.size() ? part.rows : part.cols;
      longer = {cut(longer.end, cost, mine.begin, kGrain).begin, cut(longer.end, cost, mine.end - 1, kGrain).end};
      if (!longer.empty()) multiply_part(part, library, false, worker);
    }
  });
}

void CpuDevice::grouped_linear(Tensor y, ConstTensor x, GroupWeights matrices, GroupOffsets offsets) {
  multiply_groups(offsets, x.dtype, matrices.first.size(), [&](int64_t group) {
    return MatmulPart{{group_rows(y, offsets, group)}, {group_rows(x, offsets, group)}, {matrices.of(group), true}};
  });
}

void CpuDevice::grouped_input_gradient(Tensor dx, ConstTensor dy, GroupWeights matrices, GroupOffsets offsets) {
  multiply_groups(offsets, dy.dtype, matrices.first.size(), [&](int64_t group) {
    return MatmulPart{{.result = group_rows(dx, offsets, group), .backward = true},
                      {group_rows(dy, offsets, group)},
                      {matrices.of(group)}};
  });
}

void CpuDevice::grouped_weight_gradient(GroupGradients gradients, ConstTensor dy, ConstTensor x, GroupOffsets offsets,
                                        bool overwrite) {
  for (int64_t group = 0; overwrite && group + 1 < std::ssize(offsets); ++group) {
    if (cost_of(offsets, group) == 0) zero(gradients.of(group));
  }
  multiply_groups(offsets, dy.dtype, gradients.first.size(), [&](int64_t group) {
    const Tensor sum = gradients.of(group);
    return MatmulPart{{sum, {.residual = overwrite ? Tensor() : sum}},
                      {group_rows(dy, offsets, group), true},
                      {group_rows(x, offsets, group)}};
  });
}

}  // namespace weft::cpu
