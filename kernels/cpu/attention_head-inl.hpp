// What both directions of attention share: one head's operands in fp32, and the order of its tiles.
//
// Scores are held as [key, query], so a vector spans queries and the softmax never sums across lanes. They are in units
// of log 2, and so is the statistic kept for the backward pass: the log of each query's sum of exponentials.
#if defined(WEFT_ATTENTION_HEAD_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef WEFT_ATTENTION_HEAD_INL
#undef WEFT_ATTENTION_HEAD_INL
#else
#define WEFT_ATTENTION_HEAD_INL
#endif

#include <cmath>

#include "kernels/cpu/tile_product-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace weft::cpu::HWY_NAMESPACE {

inline constexpr int64_t kQueryBlock = 64;
inline constexpr int64_t kKeyBlock = 96;
inline constexpr int64_t kDiagonalKeyBlock = 32;  // smaller, so that less of the masked half is computed

// One sequence, and the width of its heads.
struct HeadShape {
  HeadShape(const AttentionInputs& inputs, int64_t sequence)
      : queries{inputs.queries.host_offsets[sequence], inputs.queries.host_offsets[sequence + 1]},
        keys{inputs.keys.host_offsets[sequence], inputs.keys.host_offsets[sequence + 1]},
        dim(inputs.head_dim()),
        stride(round_up(dim, kLanes)),
        scale(1 / std::sqrt(static_cast<float>(dim))),
        causal(inputs.causal) {}

  template <class Byte>
  TensorView<Byte> part(TensorView<Byte> tensor, Range rows, int64_t head) const {
    return tensor.row_range(rows.begin, rows.size()).col_range(head * dim, dim);
  }

  Range queries;  // rows of q
  Range keys;     // rows of k and v
  int64_t dim;
  int64_t stride;
  float scale;
  bool causal;
};

// Keys against a block of queries. Both are counted from their start: the sequence's, and the block's.
struct ScoreTile {
  Range keys;
  Range queries;     // those that see any of the keys; begins at a whole vector
  int64_t diagonal;  // query c sees key j if j <= c + diagonal
  bool masked;       // some query does not see some key

  // Hides a key's scores from those in a vector of queries that come before it.
  HWY_INLINE Floats mask(Floats scores, int64_t key, int64_t first_query) const {
    const Floats hidden_lanes = splat(static_cast<float>(key - diagonal - first_query));
    return hn::IfThenElse(lane_numbers(kFloats) < hidden_lanes, splat(-kInfinity), scores);
  }
};

// Calls body(ScoreTile) for the tiles that a block of queries sees, by rising key.
template <class Body>
HWY_INLINE void for_each_tile(const HeadShape& shape, Range block, const Body& body) {
  const int64_t diagonal = shape.keys.size() - (shape.causal ? shape.queries.end - block.begin : 0);
  const int64_t end = shape.causal ? diagonal + block.size() : diagonal;
  for (int64_t key = 0; key < end;) {
    const bool masked = key >= diagonal;
    const int64_t last = masked ? std::min(key + kDiagonalKeyBlock, end) : std::min(key + kKeyBlock, diagonal);
    body(ScoreTile{{key, last}, {masked ? key - diagonal : 0, block.size()}, diagonal, masked});
    key = last;
  }
}

HWY_INLINE float dot(Row<const std::byte> row, const float* wide, int64_t size) {
  Floats sum = splat(0);
  for_each_vector(size, [&](Span at) WEFT_INLINE { sum = hn::MulAdd(load(row, at), load(wide + at.first), sum); });
  return sum_of(sum);
}

// scores[key, query] = rows[key, :] . columns[:, query]
inline void score(Panel scores, Panel rows, Panel columns, const ScoreTile& tile, int64_t dim) {
  multiply(scores.from(0, tile.queries.begin),
           {as_stored(rows.from(tile.keys.begin, 0)), columns.from(0, tile.queries.begin), tile.keys.size(),
            tile.queries.size(), dim, false});
}

// sums[query, :] += the sum over keys of weights[key, query] * rows[key, :]. The first tile overwrites.
inline void sum_over_keys(Panel sums, Panel weights, Panel rows, const ScoreTile& tile, int64_t dim) {
  multiply(sums.from(tile.queries.begin, 0),
           {transposed(weights.from(0, tile.queries.begin)), rows.from(tile.keys.begin, 0), tile.queries.size(), dim,
            tile.keys.size(), tile.keys.begin > 0});
}

}  // namespace weft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
