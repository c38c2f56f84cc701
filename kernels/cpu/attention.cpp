#include "core/activity.hpp"
#include "kernels/cpu/cpu_device.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/attention.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/attention_head-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace weft::cpu::HWY_NAMESPACE {
namespace {

// The softmax so far of each query in a block.
struct RunningSoftmax {
  float maximum[kQueryBlock];
  float total[kQueryBlock];
  float shrink[kQueryBlock];  // by how much the last tile's new maximum shrank the earlier terms
  uint32_t seeds[kQueryBlock];
};

// Replaces a tile's scores by their exponentials, after dropout.
void update_softmax(RunningSoftmax& softmax, Panel scores, const ScoreTile tile, const DropoutMask mask,
                    const HeadShape& shape) {
  const Floats to_log2 = splat(cap_scores(scores, tile, shape) * kLog2E);
  for (int64_t query = tile.queries.begin; query < tile.queries.end; query += kLanes) {
    const Floats previous = load(softmax.maximum + query);
    Floats maximum = splat(-kInfinity);
    float* cell = scores.data + query;
    for (int64_t key = tile.keys.begin; key < tile.keys.end; ++key, cell += scores.stride) {
      if (tile.masked) store(tile.mask(load(cell), key, query), cell);
      maximum = hn::Max(maximum, load(cell));
    }
    maximum = hn::Max(previous, maximum * to_log2);
    const Words seeds = hn::LoadU(kWords, softmax.seeds + query);
    Floats total = splat(0);
    cell = scores.data + query;
    for (int64_t key = tile.keys.begin; key < tile.keys.end; ++key, cell += scores.stride) {
      const Floats weight = exp2(hn::MulSub(load(cell), to_log2, maximum));
      total = total + weight;
      store(mask ? weight * mask.down_column(seeds, key) : weight, cell);
    }
    const Floats shrink = exp2(previous - maximum);
    store(hn::MulAdd(load(softmax.total + query), shrink, total), softmax.total + query);
    store(maximum, softmax.maximum + query);
    store(shrink, softmax.shrink + query);
  }
}

HWY_INLINE void scale_row(float* row, int64_t size, float factor) {
  for (int64_t i = 0; i < size; i += kLanes) store(load(row + i) * splat(factor), row + i);
}

void attend(Tensor y, Tensor stats, const AttentionInputs& inputs, const HeadShape& shape, const HeadTask& task,
            float* scratch) {
  const int64_t head = task.head;
  PanelSource source(scratch);
  const Panel scores = source.take(kKeyBlock, kQueryBlock);
  const Panel query_columns = source.take(shape.stride, kQueryBlock);
  const Panel sums = source.take(kQueryBlock, shape.stride);
  const TileMatmuls matmuls(shape, source);
  const HeadRows queries(shape, source, kQueryBlock);
  const HeadRows keys(shape, source, shape.keys.size());
  const HeadRows values(shape, source, shape.keys.size());
  const int64_t kv_head = head / (inputs.heads / inputs.kv_heads);
  keys.fill_along(shape.part(inputs.k, shape.keys, kv_head));
  values.fill_down(shape.part(inputs.v, shape.keys, kv_head));

  const DropoutMask mask(inputs.dropout);
  for (int64_t index = task.blocks.begin; index < task.blocks.end; ++index) {
    const Range block = shape.block(index);
    const int64_t first = block.begin;
    if (index > 0) activity::tick();  // one long head may outlast the watchdog
    queries.fill_along(shape.part(inputs.q, block, head));
    transpose(query_columns, queries.along, block.size(), shape.steps(shape.dim));
    RunningSoftmax softmax{};
    // Finite, since a window may hide all of a query's first tile.
    std::fill_n(softmax.maximum, kQueryBlock, std::numeric_limits<float>::lowest());
    for (int64_t i = 0; mask && i < block.size(); ++i) softmax.seeds[i] = mask.seed(first + i, head);

    for_each_tile(shape, block, sums, [&](const ScoreTile& tile) WEFT_INLINE {
      matmuls.score(scores, keys, query_columns, tile);
      update_softmax(softmax, scores, tile, mask, shape);
      for (int64_t i = tile.queries.begin; !tile.overwrites && i < tile.queries.end; ++i) {
        scale_row(sums.row(i), shape.dim, softmax.shrink[i]);
      }
      matmuls.sum_over_keys(sums, scores, values, tile);
    });

    for (int64_t i = 0; i < block.size(); ++i) {
      scale_row(sums.row(i), shape.dim, 1 / softmax.total[i]);
      stats.as<float>()[(first + i) * inputs.heads + head] = softmax.maximum[i] + std::log2(softmax.total[i]);
    }
    narrow(shape.part(y, block, head), sums);
  }
}

// A lone query, as in decoding, uses each key and value once, so they are read where they lie.
void attend_alone(Tensor y, Tensor stats, const AttentionInputs& inputs, const HeadShape& shape, int64_t head,
                  float* scratch) {
  PanelSource source(scratch);
  const Panel query = source.take(1, shape.stride);
  const Panel sum = source.take(1, shape.stride);
  float* scores = source.take(1, round_up(shape.keys.size(), kLanes)).data;
  const int64_t kv_head = head / (inputs.heads / inputs.kv_heads);
  const int64_t hidden = shape.windowed ? shape.keys.size() - shape.window : 0;
  const Range seen{shape.keys.begin + hidden, shape.keys.end};
  const ConstTensor keys = shape.part(inputs.k, seen, kv_head);
  const ConstTensor values = shape.part(inputs.v, seen, kv_head);
  widen(query, shape.part(inputs.q, shape.queries, head));

  float maximum = -kInfinity;
  for (int64_t j = 0; j < keys.rows; ++j) {
    scores[j] = dot(row_of(keys, j), row_of(query.data), shape.dim) * (shape.scale * kLog2E);
    maximum = std::max(maximum, scores[j]);
  }
  if (const SoftCap cap(shape.cap * kLog2E); cap) {
    const Row row = row_of(scores);
    for_each_vector(keys.rows, [=](Span at) WEFT_INLINE { store(cap(load(row, at)), scores + at.first); });
    maximum = cap(maximum);
  }

  const DropoutMask mask(inputs.dropout);
  const uint32_t seed = mask.seed(shape.queries.begin, head);
  Floats totals = splat(0);
  for_each_vector(keys.rows, [&](Span at) WEFT_INLINE {
    const Floats weight = exp2(padded(load(scores + at.first), at, -kInfinity) - splat(maximum));
    totals = totals + weight;
    store(mask ? weight * mask.along_row(seed, hidden + at.first) : weight, scores + at.first);
  });

  std::fill_n(sum.data, shape.stride, 0.0F);
  for (int64_t j = 0; j < values.rows; ++j) {
    const Row value = row_of(values, j);
    const Floats weight = splat(scores[j]);
    for_each_vector(shape.dim, [=](Span at) WEFT_INLINE {
      store(hn::MulAdd(weight, load(value, at), load(sum.data + at.first)), sum.data + at.first);
    });
  }
  scale_row(sum.data, shape.dim, 1 / sum_of(totals));
  narrow(shape.part(y, shape.queries, head), sum);
  stats.as<float>()[shape.queries.begin * inputs.heads + head] = maximum + std::log2(sum_of(totals));
}

void forward_head(Tensor y, Tensor stats, const AttentionInputs& inputs, const HeadTask& task, bool pairs,
                  float* scratch) {
  const HeadShape shape(inputs, task.sequence, pairs);
  if (shape.queries.size() == 1) return attend_alone(y, stats, inputs, shape, task.head, scratch);
  attend(y, stats, inputs, shape, task, scratch);
}

}  // namespace
}  // namespace weft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace weft::cpu {

// Enough for the backward pass, with any instruction set. With several threads each may hold the sums of two heads.
int64_t CpuDevice::attention_scratch(int64_t keys, int64_t head_dim) const {
  using HWY_NAMESPACE::kKeyBlock;
  const int64_t rows = 6 * kQueryBlock + (team_.threads() > 1 ? 7 : 5) * keys + 1;
  return 5 * kKeyBlock / 2 * kQueryBlock + rows * round_up(head_dim, kMostLanes);
}

std::vector<std::vector<HeadTask>> CpuDevice::for_each_head(const AttentionInputs& inputs, int64_t heads,
                                                            const std::function<void(const HeadTask&, Worker)>& body) {
  const int64_t longest = longest_keys(inputs);
  const int64_t work = inputs.q.size() * longest;
  team_.reserve(attention_scratch(longest, inputs.head_dim()));
  std::vector<std::vector<HeadTask>> split = split_heads(inputs, heads, team_.workers_for(work));
  // Short heads are dealt several at a time, so that threads do not fight over the queue or over cache lines.
  const int64_t items = inputs.queries.count() * heads;
  const int64_t batch = std::clamp<int64_t>(items / team_.workers_for(work) / 16, 1, 2 * heads);
  WorkQueue queue(split.empty() ? ceil_div(items, batch) : 0);
  team_.run(work, [&](Worker worker) {
    queue.work(worker, [&](int64_t index) {
      for (int64_t item = index * batch; item < std::min((index + 1) * batch, items); ++item)
        body({item / heads, item % heads, {0, inputs.heads / heads * query_blocks(inputs, item / heads)}}, worker);
      activity::tick();
    });
    if (worker.index >= std::ssize(split)) return;
    ++*worker.tasks;
    for (const HeadTask& task : split[worker.index]) body(task, worker);
  });
  return split;
}

void CpuDevice::attention(Tensor y, Tensor stats, const AttentionInputs& inputs) {
  const bool pairs = paired_ && inputs.q.dtype == DType::bf16;
  for_each_head(inputs, inputs.heads, [&](const HeadTask& task, Worker worker) {
    WEFT_SIMD(forward_head)(y, stats, inputs, task, pairs, worker.scratch);
  });
}

}  // namespace weft::cpu
#endif
