// Weft's own large matmuls. A block of the right operand is packed once, and stays in the second cache. Strips of a few
// rows of the left operand pass by it, and each tile is finished straight from the registers. Whatever the next strip
// needs from memory is fetched behind this one's arithmetic.
#include "kernels/cpu/packed_matmul.hpp"

#include <optional>
#include <vector>

#include "core/activity.hpp"
#include "kernels/cpu/fetches.hpp"
#include "kernels/cpu/team.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/packed_matmul.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/packing-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace weft::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kBlockGrain = 48;  // whole strips and tiles, with any instruction set
constexpr int64_t kBlockRows = 22 * kBlockGrain;
constexpr int64_t kBandCols = 16 * kBlockGrain;  // whose partial sums are held, and which share a packed left operand

// A packed block takes three eighths of the second cache, which has 512 KiB on the smallest processors with AVX2, and
// 1 MiB on those with more registers. The rest is for the next block, and for the strips.
constexpr int64_t kMostSteps = 512;
constexpr int64_t kBlockSteps = kTileVectors > 2 ? kMostSteps : kMostSteps / 2;
constexpr int64_t kStepCols = 4 * kBlockGrain;  // at that depth

// These three hold for every instruction set.
constexpr int64_t kRightScratch = kMostSteps * kStepCols + kBandCols * kLine;
constexpr int64_t kLeftScratch = kBlockRows * stride_for(kMostSteps);
constexpr int64_t kSumScratch = kBlockRows * stride_for(kBandCols);

Tensor tensor_of(Panel panel, int64_t rows, int64_t cols) {
  return fp32_matrix(panel.data, rows, cols, panel.stride);
}

// One strip against the packed block.
struct Strip {
  Range rows;
  Range cols;
  int64_t steps;
  Panel left;
  Panel tiles;
  Panel sums;            // partial ones
  bool accumulate;       // they hold the earlier depth's
  const Output* output;  // with the last depth, which is not written to them
  Fetches::Cursor fetches;
};

// The left operand is [step][row] if `Transposed`.
template <bool Paired, bool Transposed, int Vectors = kTileVectors>
HWY_NOINLINE void multiply_strip(Strip& strip, int64_t col = 0) {
  constexpr int kStepsPerFetch = kLanes == kLine ? 2 : 4;
  const int64_t row_step = Transposed ? 1 : strip.left.stride;
  Fetches::Cursor fetches = strip.fetches;
  for (; col + (Vectors - 1) * kLanes < strip.cols.size(); col += kTileCols) {
    registers::Block<kStripRows, Vectors, Paired> block(strip.sums.from(0, col), strip.accumulate);
    const float* left = strip.left.data;
    const float* right = strip.tiles.row(col / kTileCols);
    const auto add_step = [&]() WEFT_INLINE {
      block.add(left, row_step, right);
      left += Transposed ? kStripRows : 1;
      right += kTileCols;
    };
    int64_t steps = strip.steps;
    for (; steps >= kStepsPerFetch; steps -= kStepsPerFetch) {
      fetches.fetch_line();
#pragma GCC unroll 4
      for (int i = 0; i < kStepsPerFetch; ++i) add_step();
    }
    for (; steps > 0; --steps) add_step();
    if (strip.output == nullptr) {
      block.write(strip.sums.from(0, col));
      continue;
    }
    alignas(64) float sums[kStripRows * kTileCols];
    block.write({sums, kTileCols});
    const Range cols = strip.cols.intersect({strip.cols.begin + col, strip.cols.begin + col + kTileCols});
    finish(*strip.output, {tensor_of({sums, kTileCols}, strip.rows.size(), cols.size()), strip.rows, cols});
  }
  strip.fetches = fetches;
  if constexpr (Vectors > 1) {
    if (col < strip.cols.size()) multiply_strip<Paired, Transposed, Vectors - 1>(strip, col);
  }
}

// Some rows and depth of the left operand, by strips. Those that have the inner loop's type are read where they lie.
template <bool Paired>
class LeftBlock {
 public:
  LeftBlock(const Operand& block, Tensor sums, float* scratch)
      : stored_(block.stored),
        packed_{scratch, stride_for(steps_of<Paired>(block.cols()))},
        first_packed_(fits_as_it_is(block) ? block.rows() / kStripRows * kStripRows : 0) {
    if (block.transposed) {
      pack_transposed_left<Paired>({scratch, kStripRows * packed_.stride}, stored_, sums);
    } else {
      pack_left<Paired>(packed_, stored_.row_range(first_packed_, stored_.rows - first_packed_));
    }
  }

  Panel strip(int64_t row) const {
    if (row >= first_packed_) return packed_.from(row - first_packed_, 0);
    return {const_cast<float*>(stored_.row_range(row, 1).as<float>()), steps_of<Paired>(stored_.stride)};
  }

 private:
  static bool fits_as_it_is(const Operand& block) {
    const ConstTensor& stored = block.stored;
    if (block.transposed) return false;
    if (!Paired) return stored.dtype == DType::f32;
    return stored.cols % 2 == 0 && stored.stride % 2 == 0 && reinterpret_cast<uintptr_t>(stored.data) % 4 == 0;
  }

  ConstTensor stored_;
  Panel packed_;
  int64_t first_packed_;
};

// Of the right operand.
struct BlockPlace {
  Range depth;
  Range cols;
  int64_t band = 0;  // its first column
};

template <bool Paired>
class BlockedMatmul {
 public:
  BlockedMatmul(const MatmulPart& part, float* scratch)
      : part_(part),
        right_(scratch),
        left_(right_ + kRightScratch),
        sums_{left_ + left_room(part), stride_for(std::min(kBandCols, part.cols.size()))} {}

  void run() {
    const std::vector<BlockPlace> blocks = plan_blocks();
    for_each_part(part_.rows, kBlockRows, kBlockGrain, [&](Range rows) HWY_ATTR {
      std::optional<LeftBlock<Paired>> left;
      for (size_t i = 0; i < blocks.size(); ++i) {
        const BlockPlace& block = blocks[i];
        if (block.cols.begin == block.band) {
          const bool sums = block.band == 0 && !part_.left_sums.empty();
          left.emplace(part_.left.block(rows, block.depth),
                       sums ? part_.left_sums.col_range(rows.begin, rows.size()) : Tensor(), left_);
        }
        multiply_block(rows, *left, block, i + 1 < blocks.size() ? blocks[i + 1] : BlockPlace{});
        activity::tick();
      }
    });
  }

 private:
  // No more than it needs, so that a small model touches few pages.
  static int64_t left_room(const MatmulPart& part) {
    const int64_t rows = std::min(round_up(part.rows.size(), kBlockGrain), kBlockRows);
    return rows * stride_for(std::min(steps_of<Paired>(part.left.cols()), kBlockSteps));
  }

  // Each band of columns is taken through the whole depth. Shallow blocks are wider.
  std::vector<BlockPlace> plan_blocks() const {
    constexpr int64_t kBlockDepth = depth_of<Paired>(kBlockSteps);
    const int64_t depth = part_.left.cols();
    std::vector<BlockPlace> blocks;
    const int64_t band_cols = depth <= kBlockDepth ? round_up(part_.cols.size(), kBlockGrain) : kBandCols;
    for_each_part(part_.cols, std::max(band_cols, kBlockGrain), kBlockGrain, [&](Range band) {
      for_each_part({0, depth}, kBlockDepth, depth_of<Paired>(kLine), [&](Range some_depth) {
        const int64_t fitting = kBlockSteps * kStepCols / round_up(steps_of<Paired>(some_depth.size()), kLine);
        for_each_part(band, std::min(fitting / kBlockGrain * kBlockGrain, kBandCols), kBlockGrain,
                      [&](Range cols) { blocks.push_back({some_depth, cols, band.begin}); });
      });
    });
    return blocks;
  }

  void multiply_block(Range rows, const LeftBlock<Paired>& left, const BlockPlace& block, const BlockPlace& next) {
    const int64_t steps = steps_of<Paired>(block.depth.size());
    const bool last = block.depth.end == part_.left.cols();
    const bool only = last && block.depth.begin == 0;
    const Panel tiles{right_, round_up(steps, kLine) * kTileCols + kLine};
    pack_right<Paired>(tiles, part_.right.block(block.depth, block.cols));

    // What is fetched any sooner has left the second cache again when it is packed.
    const int64_t strips = ceil_div(rows.size(), kStripRows);
    const int64_t fetching_strips = ceil_div(strips, 4);
    const ConstTensor upcoming = part_.right.block(next.depth, next.cols).stored;
    for (int64_t i = 0; i < strips; ++i) {
      const int64_t row = i * kStripRows;
      const auto rows_from = [&](int64_t first) {
        return rows.intersect({rows.begin + first, rows.begin + first + kStripRows});
      };
      const Panel sums = only ? sums_ : sums_.from(row, block.cols.begin - block.band);
      fetches_.clear();
      if (i + 1 < strips) {
        const Panel strip = left.strip(row + kStripRows);
        fetches_.add(part_.left.transposed ? tensor_of(strip, 1, kStripRows * steps)
                                           : tensor_of(strip, kStripRows, steps));
        if (!only) fetches_.add(tensor_of(sums.from(kStripRows, 0), kStripRows, block.cols.size()));
        if (last) fetch_output(rows_from(row + kStripRows), block.cols);
      }
      if (const int64_t turn = i - (strips - fetching_strips); turn >= 0) {
        const Range share = cut(upcoming.rows, fetching_strips, turn);
        fetches_.add(upcoming.row_range(share.begin, share.size()));
      }
      Strip strip{rows_from(row),
                  block.cols,
                  steps,
                  left.strip(row),
                  tiles,
                  sums,
                  block.depth.begin > 0,
                  last ? &part_.output : nullptr,
                  fetches_.start()};
      part_.left.transposed ? multiply_strip<Paired, true>(strip) : multiply_strip<Paired, false>(strip);
    }
  }

  void fetch_output(Range rows, Range cols) {
    const auto fetch = [&](ConstTensor matrix) {
      if (!matrix.empty()) fetches_.add(matrix.row_range(rows.begin, rows.size()).col_range(cols.begin, cols.size()));
    };
    const Output& output = part_.output;
    fetch(output.result);
    fetch(output.epilogue.pre_activation);
    if (output.epilogue.residual.data != output.result.data) fetch(output.epilogue.residual);
  }

  const MatmulPart& part_;
  float* right_;
  float* left_;
  Panel sums_;
  Fetches fetches_;
};

void multiply_widened(const MatmulPart& part, float* scratch) {
  BlockedMatmul<false>(part, scratch).run();
}

void multiply_pairs(const MatmulPart& part, float* scratch) {
  BlockedMatmul<true>(part, scratch).run();
}

}  // namespace
}  // namespace weft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace weft::cpu {

int64_t packed_matmul_scratch() {
  return HWY_NAMESPACE::kRightScratch + HWY_NAMESPACE::kLeftScratch + HWY_NAMESPACE::kSumScratch;
}

void multiply_packed(const MatmulPart& part, float* scratch) {
  WEFT_SIMD(multiply_widened)(part, scratch);
}

void multiply_paired(const MatmulPart& part, float* scratch) {
  WEFT_SIMD(multiply_pairs)(part, scratch);
}

}  // namespace weft::cpu
#endif
