// A block of the right factor is packed once, and stays in the second cache. Strips of six rows of the left factor pass
// by it, each staying in the first. Whatever the next strip needs from memory is fetched behind this one's arithmetic.
#include "kernels/cpu/packed_product.hpp"

#include <array>

#include "core/activity.hpp"
#include "kernels/cpu/team.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/packed_product.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/tile_product-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace weft::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kLine = 16;  // floats in a cache line, and in the widest vector
constexpr int kStripRows = 6;
constexpr int64_t kGroupRows = 48;  // of a transposed left factor, which is read in whole cache lines
constexpr int kVectors = registers::kMostVectors;
constexpr int64_t kTileCols = kVectors * kLanes;
constexpr int64_t kBlockDepth = 192;
constexpr int64_t kBlockCols = 384;
constexpr int64_t kBlockRows = 22 * kGroupRows;  // whose partial sums are held

// The odd line in each stride spreads rows over all the sets of a cache.
constexpr int64_t kDepthStride = kBlockDepth + kLine;
constexpr int64_t kSumStride = kBlockCols + kLine;
constexpr int64_t kRightRows = kBlockDepth + 1;
constexpr int64_t kStagedRows = std::max(kGroupRows, 4 * kLine);
constexpr int64_t kScratch = kRightRows * kBlockCols + kStagedRows * kDepthStride + kBlockRows * kSumStride;

// The cache lines of some blocks of matrices, which are fetched one by one between multiply-adds. A burst of them would
// stall the core as long as the misses that it is to prevent.
class Fetches {
 public:
  void clear() { count_ = 0; }

  void add(ConstTensor block) {
    if (block.empty()) return;
    const auto stride = static_cast<uintptr_t>(block.stride * size_of(block.dtype));
    const auto bytes = static_cast<uintptr_t>(block.cols * size_of(block.dtype));
    const auto first = reinterpret_cast<uintptr_t>(block.data);
    const uintptr_t end = first + block.rows * stride;
    size_t count = count_;
    for (uintptr_t row = first; row < end && count + bytes / kLineBytes + 2 <= lines_.size(); row += stride) {
      for (uintptr_t line = row & ~(kLineBytes - 1); line < row + bytes; line += kLineBytes) lines_[count++] = line;
    }
    count_ = count;
  }

  std::span<const uintptr_t> lines() const { return std::span(lines_).first(count_); }

 private:
  static constexpr uintptr_t kLineBytes = 64;

  std::array<uintptr_t, 1024> lines_;
  size_t count_ = 0;
};

ConstTensor block_of(ConstTensor matrix, Range rows, Range cols) {
  return matrix.empty() ? matrix : matrix.row_range(rows.begin, rows.size()).col_range(cols.begin, cols.size());
}

Tensor tensor_of(Panel panel, int64_t rows, int64_t cols) {
  return {reinterpret_cast<std::byte*>(panel.data), DType::f32, rows, cols, panel.stride};
}

// As [tile][k][column], padded with zeros to whole tiles. `staging` holds one tile's columns.
void pack_right(float* packed, const Factor& block, Panel staging) {
  const int64_t depth = block.rows();
  const int64_t cols = block.cols();
  if (cols % kTileCols != 0) std::fill_n(packed + cols / kTileCols * kTileCols * kRightRows, depth * kTileCols, 0.0F);
  if (block.transposed) {
    for (int64_t col = 0; col < cols; col += kTileCols) {
      const int64_t count = std::min(kTileCols, cols - col);
      widen(staging, block.stored.row_range(col, count));
      transpose({packed + col * kRightRows, kTileCols}, staging, count, depth, 1);
    }
    return;
  }
  for (int64_t k = 0; k < depth; ++k) {
    prefetch_row(block.stored, k + 4, {0, cols});
    const Row row = row_of(block.stored, k);
    for_each_vector(cols, [=](Span at) WEFT_INLINE {
      const auto col = static_cast<uint64_t>(at.first);
      store(load(row, at), packed + (col - col % kTileCols) * kRightRows + k * kTileCols + col % kTileCols);
    });
  }
}

// As [row][k], padded with zeros to a whole strip.
void pack_strip(Panel packed, ConstTensor strip) {
  with_constant_type(strip, [=](ConstTensor typed) WEFT_INLINE {
    for (int64_t i = 0; i < typed.rows; ++i) widen_row(packed.row(i), row_of(typed, i), typed.cols);
  });
  std::fill(packed.row(strip.rows), packed.row(kStripRows), 0.0F);
}

// From stored[k][row] to [strip][k][row]. Whole vectors are copied, and the next k overwrites their surplus. So it
// reads beyond the group, if its matrix has that many `readable` columns from the group's first on.
void pack_transposed_group(float* packed, ConstTensor stored, int64_t readable) {
  const auto pack = [=](ConstTensor typed, int64_t rows, const auto& count_at) WEFT_INLINE {
    for (int64_t k = 0; k < typed.rows; ++k) {
      const Row row = row_of(typed, k);
#pragma GCC unroll 8
      for (int64_t first = 0; first < rows; first += kStripRows) {
        for (int64_t lane = 0; lane < kStripRows; lane += kLanes) {
          store(load(row, {first + lane, count_at(first + lane)}),
                packed + first * kDepthStride + k * kStripRows + lane);
        }
      }
    }
  };
  if (readable < kGroupRows + kLanes) {
    return pack(stored, stored.cols, [=](int64_t at) { return std::clamp<int64_t>(readable - at, 0, kLanes); });
  }
  with_constant_type(stored,
                     [=](ConstTensor typed) WEFT_INLINE { pack(typed, kGroupRows, [](int64_t) { return kLanes; }); });
}

// sums[6, cols] = a strip times the packed block, or += that.
template <int64_t DepthStep>
HWY_NOINLINE void multiply_strip(float* sums, const float* strip, int64_t row_step, const float* packed, int64_t cols,
                                 int64_t depth, bool accumulate, std::span<const uintptr_t> lines) {
  constexpr int kStepsPerFetch = 8;
  if (DepthStep > 1) row_step = 1;
  auto line = lines.begin();
  for (int64_t col = 0; col < cols; col += kTileCols) {
    const Panel result{sums + col, kSumStride};
    registers::Block<kStripRows, kVectors> block(result, accumulate);
    const float* left = strip;
    const float* right = packed + col * kRightRows;
    int64_t remaining = depth;
    for (; remaining >= kStepsPerFetch; remaining -= kStepsPerFetch) {
      if (line != lines.end()) __builtin_prefetch(reinterpret_cast<const void*>(*line++), 0, 2);
#pragma GCC unroll 8
      for (int i = 0; i < kStepsPerFetch; ++i, left += DepthStep, right += kTileCols) block.add(left, row_step, right);
    }
    for (; remaining > 0; --remaining, left += DepthStep, right += kTileCols) block.add(left, row_step, right);
    block.write(result);
  }
}

class PackedProduct {
 public:
  PackedProduct(const ProductPart& part, PanelSource scratch)
      : part_(part),
        right_(scratch.take(kRightRows, kBlockCols).data),
        left_(scratch.take(kStagedRows, kDepthStride)),
        sums_(scratch.take(kBlockRows, kSumStride)) {}

  void multiply_block(Range rows, Range cols, Range depth) {
    const Factor& left = part_.left;
    const int64_t group_rows = left.transposed ? kGroupRows : kStripRows;
    const bool last = depth.end == left.cols();
    const bool only = last && depth.begin == 0;
    pack_right(right_, part_.right.block(depth, cols), left_);

    for (int64_t first = rows.begin; first < rows.end; first += group_rows) {
      const Range group = rows.intersect({first, first + group_rows});
      const Factor block = left.block(group, depth);
      const ConstTensor next = left.block(rows.intersect({group.end, group.end + group_rows}), depth).stored;
      const bool direct = !left.transposed && block.stored.dtype == DType::f32 && group.size() == kStripRows;
      if (left.transposed) {
        pack_transposed_group(left_.data, block.stored, left.rows() - group.begin);
      } else if (!direct) {
        pack_strip(left_, block.stored);
      }
      if (!part_.left_sums.empty() && cols.begin == 0) {
        add_column_sums(part_.left_sums.col_range(group.begin, group.size()), block.stored);
      }
      for (int64_t row = group.begin; row < group.end; row += kStripRows) {
        const Range strip = group.intersect({row, row + kStripRows});
        const Panel sums = sums_.from(only ? 0 : row - rows.begin, 0);
        const Range share = cut(next.rows, group_rows / kStripRows, (row - group.begin) / kStripRows);
        fetches_.clear();
        if (last) fetch_output(strip, cols);
        fetches_.add(next.row_range(share.begin, share.size()));
        if (!only) fetches_.add(tensor_of(sums.from(kStripRows, 0), kStripRows, cols.size()));
        (left.transposed ? multiply_strip<kStripRows>
                         : multiply_strip<1>)(sums.data,
                                              direct ? block.stored.as<float>() : left_.row(row - group.begin),
                                              direct ? block.stored.stride : kDepthStride, right_, cols.size(),
                                              depth.size(), depth.begin > 0, fetches_.lines());
        if (last) finish(part_.output, {tensor_of(sums, strip.size(), cols.size()), strip, cols});
      }
    }
  }

 private:
  void fetch_output(Range rows, Range cols) {
    const Output& output = part_.output;
    fetches_.add(block_of(output.result, rows, cols));
    fetches_.add(block_of(output.epilogue.pre_activation, rows, cols));
    if (output.epilogue.residual.data != output.result.data)
      fetches_.add(block_of(output.epilogue.residual, rows, cols));
  }

  const ProductPart& part_;
  float* right_;
  Panel left_;
  Panel sums_;
  Fetches fetches_;
};

void multiply_part(const ProductPart& part, float* scratch) {
  PackedProduct product(part, PanelSource(scratch));
  for_each_part(part.rows, kBlockRows, kGroupRows, [&](Range rows) HWY_ATTR {
    for_each_part(part.cols, kBlockCols, kTileCols, [&](Range cols) HWY_ATTR {
      for_each_part({0, part.left.cols()}, kBlockDepth, kLine, [&](Range depth) HWY_ATTR {
        product.multiply_block(rows, cols, depth);
        activity::tick();
      });
    });
  });
}

}  // namespace
}  // namespace weft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace weft::cpu {

HWY_EXPORT(multiply_part);

int64_t packed_product_scratch() {
  return HWY_NAMESPACE::kScratch;
}

void multiply_packed(const ProductPart& part, float* scratch) {
  HWY_DYNAMIC_DISPATCH(multiply_part)(part, scratch);
}

}  // namespace weft::cpu
#endif
