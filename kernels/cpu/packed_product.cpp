// A block of the right factor is packed once, and stays in the second cache. Strips of six rows of the left factor pass
// by it, each staying in the first. Whatever the next strip needs from memory is fetched behind this one's arithmetic.
#include "kernels/cpu/packed_product.hpp"

#include <cstdlib>

#include "core/activity.hpp"
#include "kernels/cpu/team.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/packed_product.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/tile_product-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace weft::cpu::HWY_NAMESPACE {
namespace {

#ifndef KD
#define KD 256
#define KW 256
#define KG 48
#endif
constexpr int64_t kLine = 16;  // floats in a cache line, and in the widest vector
constexpr int kStripRows = 6;
constexpr int64_t kGroupRows = KG;  // of a transposed left factor, which is read in whole cache lines
constexpr int kVectors = registers::kMostVectors;
constexpr int64_t kTileCols = kVectors * kLanes;
constexpr int64_t kBlockDepth = KD;
constexpr int64_t kBlockCols = KW;
constexpr int64_t kBlockRows = 43 * 48;  // whose partial sums are held

// The odd line in each stride spreads rows over all the sets of a cache.
constexpr int64_t kDepthStride = kBlockDepth + kLine;
constexpr int64_t kSumStride = kBlockCols + kLine;
constexpr int64_t kRightRows = kBlockDepth + 1;
constexpr int64_t kStagedRows = std::max(kGroupRows, 4 * kLine);
constexpr int64_t kScratch = kRightRows * kBlockCols + kStagedRows * kDepthStride + kBlockRows * kSumStride;

// Fetches a block of a matrix into the cache, a few lines at each of a given number of steps.
class Fetcher {
 public:
  Fetcher() = default;
  Fetcher(ConstTensor block, int64_t steps)
      : row_(reinterpret_cast<uintptr_t>(block.data)),
        stride_(block.stride * size_of(block.dtype)),
        row_bytes_(block.cols * size_of(block.dtype) + static_cast<int64_t>(row_ % kLineBytes)),
        left_(block.empty() ? 0 : block.rows * ceil_div(row_bytes_, kLineBytes)),
        pace_(ceil_div(left_, steps)) {}

  HWY_INLINE void step() {
    for (const int64_t end = std::max<int64_t>(left_ - pace_, 0); left_ > end; --left_) {
      __builtin_prefetch(reinterpret_cast<const void*>(row_ + offset_), 0, 2);
      offset_ += kLineBytes;
      if (offset_ < row_bytes_) continue;
      offset_ = 0;
      row_ += stride_;
    }
  }

 private:
  static constexpr int64_t kLineBytes = 64;

  uintptr_t row_ = 0;
  int64_t stride_ = 0;
  int64_t row_bytes_ = 0;
  int64_t offset_ = 0;
  int64_t left_ = 0;
  int64_t pace_ = 0;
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

// As [row][k], or if it is transposed as [strip][k][row]. Both are padded with zeros to whole strips.
void pack_left(Panel packed, const Factor& block) {
  const ConstTensor stored = block.stored;
  if (!block.transposed) {
    for (int64_t i = 0; i < stored.rows; ++i) widen_row(packed.row(i), row_of(stored, i), stored.cols);
    std::fill(packed.row(stored.rows), packed.row(round_up(stored.rows, kStripRows)), 0.0F);
    return;
  }
  HWY_ALIGN float wide[kGroupRows + kLine] = {};
  const bool reads_in_place = stored.dtype == DType::f32 && stored.cols == kGroupRows;
  const int64_t strips = ceil_div(stored.cols, kStripRows);
  for (int64_t k = 0; k < stored.rows; ++k) {
    const Row row = row_of(stored, k);
    const float* from = reads_in_place ? reinterpret_cast<const float*>(row.data) : wide;
    if (!reads_in_place) widen_row(wide, row, stored.cols);
    for (int64_t strip = 0; strip < strips; ++strip) {
      std::memcpy(packed.row(strip * kStripRows) + k * kStripRows, from + strip * kStripRows,
                  kStripRows * sizeof(float));
    }
  }
}

// sums[6, cols] = a strip times the packed block, or += that.
template <bool Transposed>
HWY_NOINLINE void multiply_strip(float* sums, const float* strip, const float* right, int64_t cols, int64_t depth,
                                 bool accumulate, std::span<Fetcher> fetchers) {
  const TileProduct tile{.left = {strip, Transposed ? 1 : kDepthStride, Transposed ? kStripRows : 1},
                         .right = {nullptr, kTileCols},
                         .depth = depth,
                         .accumulate = accumulate};
  for (int64_t col = 0; col < cols; col += kTileCols) {
    for (Fetcher& fetcher : fetchers) fetcher.step();
    registers::multiply_block<kStripRows, kVectors>({sums + col, kSumStride}, strip, right + col * kRightRows, tile);
  }
}

class PackedProduct {
 public:
  PackedProduct(const ProductPart& part, PanelSource scratch)
      : part_(part),
        right_(scratch.take(kRightRows, kBlockCols).data),
        left_(scratch.take(kStagedRows, kDepthStride)),
        sums_(scratch.take(kBlockRows, kSumStride)) {}

  void multiply_block(Range rows, Range cols, Range depth) const {
    const Factor& left = part_.left;
    const int64_t group_rows = left.transposed ? kGroupRows : kStripRows;
    const int64_t tiles = ceil_div(cols.size(), kTileCols);
    const bool last = depth.end == left.cols();
    const bool only = last && depth.begin == 0;
    pack_right(right_, part_.right.block(depth, cols), left_);

    for (int64_t first = rows.begin; first < rows.end; first += group_rows) {
      const Range group = rows.intersect({first, first + group_rows});
      const Factor block = left.block(group, depth);
      pack_left(left_, block);
      if (!part_.left_sums.empty() && cols.begin == 0) {
        add_column_sums(part_.left_sums.col_range(group.begin, group.size()), block.stored);
      }
      std::array<Fetcher, 5> fetchers;
      fetchers[0] = {left.block(rows.intersect({group.end, group.end + group_rows}), depth).stored,
                     tiles * group_rows / kStripRows};
      for (int64_t row = group.begin; row < group.end; row += kStripRows) {
        const Range strip = group.intersect({row, row + kStripRows});
        const Panel sums = sums_.from(only ? 0 : row - rows.begin, 0);
        size_t count = 1;
        if (!only) fetchers[count++] = {tensor_of(sums.from(kStripRows, 0), kStripRows, cols.size()), tiles};
        if (last) count += fetch_output(&fetchers[count], strip, cols);
        (left.transposed ? multiply_strip<true>
                         : multiply_strip<false>)(sums.data, left_.row(row - group.begin), right_, cols.size(),
                                                  depth.size(), depth.begin > 0, std::span(fetchers).first(count));
        if (last) finish(part_.output, {tensor_of(sums, strip.size(), cols.size()), strip, cols});
      }
    }
  }

 private:
  // Returns how many fetchers it has set: at most three.
  size_t fetch_output(Fetcher* fetchers, Range rows, Range cols) const {
    const Output& output = part_.output;
    const ConstTensor residual = output.epilogue.residual;
    size_t count = 0;
    for (const ConstTensor& matrix : {ConstTensor(output.result), ConstTensor(output.epilogue.pre_activation),
                                      residual.data == output.result.data ? ConstTensor() : residual}) {
      if (!matrix.empty()) fetchers[count++] = {block_of(matrix, rows, cols), ceil_div(cols.size(), kTileCols)};
    }
    return count;
  }

  const ProductPart& part_;
  float* right_;
  Panel left_;
  Panel sums_;
};

void multiply_part(const ProductPart& part, float* scratch) {
  const PackedProduct product(part, PanelSource(scratch));
  for_each_part(part.rows, kBlockRows, 48, [&](Range rows) HWY_ATTR {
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
