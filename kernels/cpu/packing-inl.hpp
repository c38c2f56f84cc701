// Copies blocks of a large matmul's operands into the order in which its inner loop reads them. One step of the depth
// is a float, or with `Paired` a pair of bf16.
#if defined(WEFT_PACKING_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef WEFT_PACKING_INL
#undef WEFT_PACKING_INL
#else
#define WEFT_PACKING_INL
#endif

#include "kernels/cpu/blocks.hpp"
#include "kernels/cpu/matmul.hpp"
#include "kernels/cpu/tile_matmul-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace weft::cpu::HWY_NAMESPACE {

// A tile of the result is held in registers. A strip is one row of tiles.
inline constexpr int kStripRows = registers::kMostVectors > 2 ? 8 : 6;
inline constexpr int kTileVectors = registers::kMostVectors > 2 ? 3 : 2;
inline constexpr int64_t kTileCols = kTileVectors * kLanes;
inline constexpr int64_t kLine = 16;  // floats in a cache line, and in the widest vector

template <bool Paired>
constexpr int64_t steps_of(int64_t depth) {
  return Paired ? ceil_div(depth, 2) : depth;
}
template <bool Paired>
constexpr int64_t depth_of(int64_t steps) {
  return Paired ? 2 * steps : steps;
}

// The room for a row of so many steps. An odd number of lines spreads rows over all the sets of a cache.
constexpr int64_t stride_for(int64_t steps) {
  return round_up(steps, 2 * kLine) + kLine;
}

// Compiles body(matrix) once for each type that an operand may have.
template <bool Paired, class Body>
HWY_INLINE void with_operand_type(ConstTensor matrix, const Body& body) {
  if constexpr (Paired) {
    body(matrix);
  } else {
    with_constant_type(matrix, body);
  }
}

// A row of at most one vector of steps, with zeros past its end.
template <bool Paired>
HWY_INLINE Floats load_along(ConstTensor matrix, int64_t row) {
  if (!Paired) return load(row_of(matrix, row), {0, matrix.cols});
  const std::byte* pairs = matrix.data + 2 * row * matrix.stride;
  if (matrix.cols == 2 * kLanes) return load(reinterpret_cast<const float*>(pairs));
  float lanes[kLanes] = {};
  std::memcpy(lanes, pairs, 2 * matrix.cols);
  return load(lanes);
}

// One step of some columns.
template <bool Paired>
HWY_INLINE Floats load_down(ConstTensor matrix, int64_t step, Span at) {
  return Paired ? load_pairs(matrix, 2 * step, at) : load(row_of(matrix, step), at);
}

// to[step][column] from at most kLanes rows of stored[column][k].
template <bool Paired>
HWY_INLINE void pack_columns(float* to, ConstTensor stored) {
  constexpr int64_t kDepth = depth_of<Paired>(kLanes);
  for (int64_t k = 0; k < stored.cols; k += kDepth, to += kLanes * kTileCols) {
    if (stored.rows == kLanes && k + kDepth <= stored.cols) {
      Square square;
#pragma GCC unroll 16
      for (int i = 0; i < kLanes; ++i) {
        prefetch_row(stored, i + kLanes, {k, k + 1});
        square.rows[i] = load_along<Paired>(stored.col_range(k, kDepth), i);
      }
      square.store_transposed({to, kTileCols});
    } else {
      const ConstTensor rest = stored.col_range(k, std::min(kDepth, stored.cols - k));
      float padded[kLanes * kLanes];
      for (int64_t i = 0; i < rest.rows; ++i) store(load_along<Paired>(rest, i), padded + i * kLanes);
      transpose({to, kTileCols}, {padded, kLanes}, rest.rows, kLanes);
    }
  }
}

// The right operand, as [tile][step][column]. Each row of `tiles` is one tile, padded with zeros to whole vectors.
template <bool Paired>
HWY_NOINLINE void pack_right(Panel tiles, Operand block) {
  const auto place = [=](int64_t col) { return tiles.row(col / kTileCols) + col % kTileCols; };
  with_operand_type<Paired>(block.stored, [&](ConstTensor stored) WEFT_INLINE {
    if (block.transposed) {
      for (int64_t col = 0; col < stored.rows; col += kLanes)
        pack_columns<Paired>(place(col), stored.row_range(col, std::min(kLanes, stored.rows - col)));
      return;
    }
    for (int64_t step = 0; step < steps_of<Paired>(stored.rows); ++step) {
      for (int64_t k = depth_of<Paired>(step); k < depth_of<Paired>(step + 1); ++k)
        prefetch_row(stored, k + kRowsAhead, {0, stored.cols});
      for_each_vector(stored.cols, [=](Span at) WEFT_INLINE {
        store(load_down<Paired>(stored, step, at), place(at.first) + step * kTileCols);
      });
    }
  });
}

// A left operand as [row][step], padded with zeros to whole strips.
template <bool Paired>
HWY_NOINLINE void pack_left(Panel to, ConstTensor stored) {
  Paired ? pair_columns(to, stored) : widen(to, stored);
  std::fill(to.row(stored.rows), to.row(round_up(stored.rows, kStripRows)), 0.0F);
}

// A transposed one, from stored[k][row] to [strip][step][row]. Each row of `strips` is one strip. Long rows are read
// from end to end, a few at a time, which suits the caches whatever their stride. `sums` is as in MatmulPart.
template <bool Paired>
HWY_NOINLINE void pack_transposed_left(Panel strips, ConstTensor stored, Tensor sums) {
  constexpr int64_t kDepth = 8;
  // Whole vectors are copied, and the next step overwrites their surplus.
  const auto pack_strip = [](float* to, ConstTensor rows, int64_t first, bool whole) WEFT_INLINE {
    const int64_t steps = steps_of<Paired>(rows.rows);
#pragma GCC unroll 8
    for (int64_t step = 0; step < steps; ++step) {
      for (int64_t lane = 0; lane < kStripRows; lane += kLanes) {
        const Span at{first + lane, whole ? kLanes : std::clamp<int64_t>(rows.cols - first - lane, 0, kLanes)};
        store(load_down<Paired>(rows, step, at), to + step * kStripRows + lane);
      }
    }
  };
  for (int64_t k = 0; k < stored.rows; k += kDepth) {
    const ConstTensor rows = stored.row_range(k, std::min(kDepth, stored.rows - k));
    float* to = strips.data + steps_of<Paired>(k) * kStripRows;
    int64_t first = 0;
    if (rows.rows == kDepth) {
      with_operand_type<Paired>(rows, [&](ConstTensor typed) WEFT_INLINE {
        for (; first + round_up(kStripRows, kLanes) <= typed.cols; first += kStripRows, to += strips.stride) {
#pragma GCC unroll 8
          for (int64_t i = 0; i < kDepth; ++i) prefetch_row(typed, i + kDepth, {first, first + 1});
          pack_strip(to, typed.first_rows(kDepth), first, true);
        }
      });
    }
    for (; first < rows.cols; first += kStripRows, to += strips.stride) pack_strip(to, rows, first, false);
    if (!sums.empty()) add_column_sums(sums, rows);
  }
}

}  // namespace weft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
