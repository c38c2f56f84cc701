// What both directions of attention share: one head's operands, and the order of its tiles.
//
// Scores are held as [key, query], so a vector spans queries and the softmax never sums across lanes. The statistic
// kept for the backward pass is the log to base 2 of each query's sum of exponentials.
#if defined(WEFT_ATTENTION_HEAD_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef WEFT_ATTENTION_HEAD_INL
#undef WEFT_ATTENTION_HEAD_INL
#else
#define WEFT_ATTENTION_HEAD_INL
#endif

#include "kernels/cpu/attention_tasks.hpp"
#include "kernels/cpu/tile_matmul-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace weft::cpu::HWY_NAMESPACE {

inline constexpr int64_t kKeyBlock = 96;
inline constexpr int64_t kDiagonalKeyBlock = 32;  // smaller, so that less of the masked half is computed
inline constexpr int64_t kFewestPairedKeys = 32;  // with fewer, packing and the softmax outweigh the matmuls

// One sequence, and the width of its heads.
struct HeadShape {
  HeadShape(const AttentionInputs& inputs, int64_t sequence, bool pairs)
      : queries{inputs.queries.host_offsets[sequence], inputs.queries.host_offsets[sequence + 1]},
        keys{inputs.keys.host_offsets[sequence], inputs.keys.host_offsets[sequence + 1]},
        dim(inputs.head_dim()),
        stride(round_up(dim, kLanes)),
        scale(inputs.score_scale()),
        cap(inputs.soft_cap),
        windowed(inputs.causal && inputs.window > 0 && inputs.window < keys.size()),
        window(windowed ? inputs.window : keys.size() + kQueryBlock),
        causal(inputs.causal),
        paired(pairs && keys.size() >= kFewestPairedKeys && (!causal || (keys.size() - queries.size()) % 2 == 0)) {}

  template <class Byte>
  TensorView<Byte> part(TensorView<Byte> tensor, Range rows, int64_t head) const {
    return tensor.row_range(rows.begin, rows.size()).col_range(head * dim, dim);
  }

  Range queries;  // rows of q
  Range keys;     // rows of k and v
  int64_t dim;
  int64_t stride;
  float scale;
  float cap;
  bool windowed;   // the window hides some key
  int64_t window;  // if not, so wide that no mask meets it
  bool causal;
  bool paired;  // operands are pairs of bf16, as on a GPU; no tile may then begin at an odd key

  int64_t blocks() const { return ceil_div(queries.size(), kQueryBlock); }
  Range block(int64_t index) const {
    return queries.intersect({queries.begin + index * kQueryBlock, queries.begin + (index + 1) * kQueryBlock});
  }

  int64_t steps(int64_t depth) const { return paired ? ceil_div(depth, 2) : depth; }
};

// Rows of q, k, v or dy as operands. In fp32 one copy serves both ways.
struct HeadRows {
  HeadRows(const HeadShape& shape, PanelSource& source, int64_t rows)
      : paired(shape.paired),
        along(source.take(rows, round_up(shape.steps(shape.dim), kLanes))),
        down(paired ? source.take(shape.steps(rows), shape.stride) : along) {}

  void fill_along(ConstTensor from) const { paired ? pair_columns(along, from) : widen(along, from); }
  void fill_down(ConstTensor from) const { paired ? pair_rows(down, from) : widen(down, from); }
  void fill(ConstTensor from) const {
    fill_along(from);
    if (paired) fill_down(from);
  }

  bool paired;
  Panel along;  // for matmuls that sum over the head's width
  Panel down;   // and for those that sum over these rows
};

// Keys against a block of queries. Both are counted from their start: the sequence's, and the block's.
struct ScoreTile {
  Range keys;
  Range queries;     // those that see any of the keys; begins at a whole vector
  int64_t diagonal;  // query c sees key j if c + diagonal - window < j <= c + diagonal
  int64_t window;
  bool masked;      // some query does not see some key
  bool overwrites;  // the block's sums. With a window no tile does, since the first may lack some queries.

  // Hides a key's scores from those in a vector of queries that come before it, or too long after.
  HWY_INLINE Floats mask(Floats scores, int64_t key, int64_t first_query) const {
    const Floats distance = lane_numbers(kFloats) - splat(static_cast<float>(key - diagonal - first_query));
    const auto hidden = hn::Or(distance < splat(0), distance >= splat(static_cast<float>(window)));
    return hn::IfThenElse(hidden, splat(-kInfinity), scores);
  }
};

// Calls body(ScoreTile) for the tiles that a block of queries sees, by rising key. They add to the block's `sums`.
template <class Body>
HWY_INLINE void for_each_tile(const HeadShape& shape, Range block, Panel sums, const Body& body) {
  const int64_t diagonal = shape.keys.size() - (shape.causal ? shape.queries.end - block.begin : 0);
  const int64_t end = shape.causal ? diagonal + block.size() : diagonal;
  const int64_t first_shared = diagonal + block.size() - shape.window;  // the first key in the last query's window
  if (shape.windowed) std::fill(sums.data, sums.row(block.size()), 0.0F);
  for (int64_t key = std::max<int64_t>(diagonal + 1 - shape.window, 0) / 2 * 2; key < end;) {
    const bool masked = key >= diagonal || key < first_shared;
    const int64_t last = std::min(key + (masked ? kDiagonalKeyBlock : kKeyBlock), key < diagonal ? diagonal : end);
    const int64_t reached = std::max<int64_t>(last - 1 - diagonal + shape.window, 1);
    const Range queries{std::max<int64_t>(key - diagonal, 0), std::min(round_up(reached, 2 * kLanes), block.size())};
    body(ScoreTile{{key, last}, queries, diagonal, shape.window, masked, key == 0 && !shape.windowed});
    key = last;
  }
}

// With a soft cap, replaces a tile's q k^T by tanh(scale * q k^T / cap). Returns the factor that is left to apply.
inline float cap_scores(Panel scores, const ScoreTile tile, const HeadShape& shape) {
  if (shape.cap == 0) return shape.scale;
  const Floats factor = splat(shape.scale / shape.cap);
  for (int64_t key = 0; key < tile.keys.size(); ++key) {
    float* row = scores.row(key);
    for (int64_t query = tile.queries.begin; query < tile.queries.end; query += kLanes) {
      store(tanh(load(row + query) * factor), row + query);
    }
  }
  return shape.cap;
}

template <class Byte>
HWY_INLINE float dot(Row<const std::byte> one, Row<Byte> other, int64_t size) {
  Floats sum = splat(0);
  for_each_vector(size, [&](Span at) WEFT_INLINE { sum = hn::MulAdd(load(one, at), load(other, at), sum); });
  return sum_of(sum);
}

// The three kinds of matmul that a tile of [key, query] takes part in.
class TileMatmuls {
 public:
  TileMatmuls(const HeadShape& shape, PanelSource& source)
      : shape_(shape), rounded_(source.take(kKeyBlock / 2, kQueryBlock)) {}

  // scores[key, query] = keys[key, :] . columns[:, query]
  void score(Panel scores, const HeadRows& keys, Panel columns, const ScoreTile& tile) const {
    multiply(scores.from(0, tile.queries.begin),
             {as_stored(keys.along.from(tile.keys.begin, 0)), columns.from(0, tile.queries.begin), tile.keys.size(),
              tile.queries.size(), shape_.steps(shape_.dim), false},
             shape_.paired);
  }

  // sums[query, :] += the sum over keys of weights[key, query] * keys[key, :].
  void sum_over_keys(Panel sums, Panel weights, const HeadRows& keys, const ScoreTile& tile) const {
    weights = weights.from(0, tile.queries.begin);
    if (shape_.paired) round_rows(rounded_, std::exchange(weights, rounded_), tile.keys.size(), tile.queries.size());
    multiply(sums.from(tile.queries.begin, 0),
             {transposed(weights), keys.down.from(shape_.steps(tile.keys.begin), 0), tile.queries.size(), shape_.dim,
              shape_.steps(tile.keys.size()), !tile.overwrites},
             shape_.paired);
  }

  // sums[key, :] += the sum over queries of weights[key, query] * queries[query, :]
  void sum_over_queries(Panel sums, Panel weights, const HeadRows& queries, const ScoreTile& tile) const {
    weights = weights.from(0, tile.queries.begin);
    const Panel rounded{rounded_.data, kQueryBlock / 2};
    if (shape_.paired) round_columns(rounded, std::exchange(weights, rounded), tile.keys.size(), tile.queries.size());
    multiply(sums.from(tile.keys.begin, 0),
             {as_stored(weights), queries.down.from(shape_.steps(tile.queries.begin), 0), tile.keys.size(), shape_.dim,
              shape_.steps(tile.queries.size()), true},
             shape_.paired);
  }

 private:
  const HeadShape& shape_;
  Panel rounded_;  // the weights in pairs
};

}  // namespace weft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
