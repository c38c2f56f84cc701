#include "core/activity.hpp"
#include "kernels/cpu/cpu_device.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/attention_backward.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/attention_head-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace weft::cpu::HWY_NAMESPACE {
namespace {

struct QueryStats {
  float log_total[kQueryBlock];
  float dy_dot_y[kQueryBlock];
  uint32_t seeds[kQueryBlock];
};

// Replaces scores by the probabilities after dropout, and the gradients at those by the gradients at q k^T.
void softmax_backward(Panel scores, Panel gradients, const QueryStats& stats, const ScoreTile tile,
                      const DropoutMask mask, const HeadShape& shape) {
  const Floats to_log2 = splat(cap_scores(scores, tile, shape) * kLog2E);
  const Floats scale = splat(shape.scale);
  const bool capped = shape.cap != 0;
  for (int64_t query = tile.queries.begin; query < tile.queries.end; query += kLanes) {
    const Floats log_total = load(stats.log_total + query);
    const Floats dy_dot_y = load(stats.dy_dot_y + query);
    const Words seeds = hn::LoadU(kWords, stats.seeds + query);
    for (int64_t key = tile.keys.begin, cell = query; key < tile.keys.end; ++key, cell += kQueryBlock) {
      const Floats x = load(scores.data + cell);
      const Floats probability = exp2(hn::MulSub(tile.masked ? tile.mask(x, key, query) : x, to_log2, log_total));
      const Floats kept = mask ? probability * mask.down_column(seeds, key) : probability;
      store(kept, scores.data + cell);
      const Floats slope = capped ? hn::NegMulAdd(x, x, splat(1)) * scale : scale;
      store(hn::MulSub(kept, load(gradients.data + cell), probability * dy_dot_y) * slope, gradients.data + cell);
    }
  }
}

// `sums` gets the gradients of the keys, and then of the values. They are written out unless the head is shared.
void backward_head(const AttentionGradients& gradients, ConstTensor dy, ConstTensor y, ConstTensor stats,
                   const AttentionInputs& inputs, const HeadTask& task, bool pairs, float* sums, float* scratch) {
  const HeadShape shape(inputs, task.sequence, pairs);
  const int64_t kv_head = task.head;
  PanelSource source(scratch);
  const TileMatmuls matmuls(shape, source);
  const Panel scores = source.take(kKeyBlock, kQueryBlock);
  const Panel score_gradients = source.take(kKeyBlock, kQueryBlock);
  const Panel query_columns = source.take(shape.stride, kQueryBlock);
  const Panel dy_columns = source.take(shape.stride, kQueryBlock);
  const HeadRows query_rows(shape, source, kQueryBlock);
  const HeadRows dy_rows(shape, source, kQueryBlock);
  const Panel query_gradients = source.take(kQueryBlock, shape.stride);
  const HeadRows keys(shape, source, shape.keys.size());
  const HeadRows values(shape, source, shape.keys.size());
  const Panel key_gradients{sums, shape.stride};
  const Panel value_gradients = key_gradients.from(shape.keys.size(), 0);
  keys.fill(shape.part(inputs.k, shape.keys, kv_head));
  values.fill_along(shape.part(inputs.v, shape.keys, kv_head));
  std::fill(key_gradients.data, value_gradients.row(shape.keys.size()), 0.0F);

  const DropoutMask mask(inputs.dropout);
  const int64_t group = inputs.heads / inputs.kv_heads;
  for (int64_t index = task.blocks.begin; index < task.blocks.end; ++index) {
    const int64_t head = kv_head * group + index / shape.blocks();
    const Range block = shape.block(index % shape.blocks());
    const int64_t first = block.begin;
    if (first > shape.queries.begin) activity::tick();  // one long head may outlast the watchdog
    query_rows.fill(shape.part(inputs.q, block, head));
    dy_rows.fill(shape.part(dy, block, head));
    transpose(query_columns, query_rows.along, block.size(), shape.steps(shape.dim));
    transpose(dy_columns, dy_rows.along, block.size(), shape.steps(shape.dim));
    QueryStats query_stats{};
    for (int64_t i = 0; i < block.size(); ++i) {
      prefetch_row(shape.part(y, block, head), i + kRowsAhead, {0, shape.dim});
      query_stats.log_total[i] = stats.as<float>()[(first + i) * inputs.heads + head];
      query_stats.dy_dot_y[i] =
          dot(row_of(y, first + i, head * shape.dim), row_of(dy, first + i, head * shape.dim), shape.dim);
      query_stats.seeds[i] = mask.seed(first + i, head);
    }

    for_each_tile(shape, block, query_gradients, [&](const ScoreTile& tile) WEFT_INLINE {
      matmuls.score(scores, keys, query_columns, tile);
      matmuls.score(score_gradients, values, dy_columns, tile);
      softmax_backward(scores, score_gradients, query_stats, tile, mask, shape);
      matmuls.sum_over_queries(value_gradients, scores, dy_rows, tile);
      matmuls.sum_over_queries(key_gradients, score_gradients, query_rows, tile);
      matmuls.sum_over_keys(query_gradients, score_gradients, keys, tile);
    });
    narrow(shape.part(gradients.q, block, head), query_gradients);
  }
  if (task.workers > 1) return;
  narrow(shape.part(gradients.k, shape.keys, kv_head), key_gradients);
  narrow(shape.part(gradients.v, shape.keys, kv_head), value_gradients);
}

// Adds the others' sums to the first's, in their order, for this worker's share of a head's keys.
void finish_shared_head(const AttentionGradients& gradients, const AttentionInputs& inputs, const HeadTask& task,
                        int worker, std::span<float* const> sums) {
  const HeadShape shape(inputs, task.sequence, false);
  const Range mine = cut(shape.keys.size(), task.workers, worker - task.first_worker);
  const Range rows{shape.keys.begin + mine.begin, shape.keys.begin + mine.end};
  for (const bool values : {false, true}) {
    const int64_t first = ((values ? shape.keys.size() : 0) + mine.begin) * shape.stride;
    for (const float* other : sums.subspan(1)) {
      for (int64_t i = first; i < first + mine.size() * shape.stride; i += kLanes)
        store(load(sums[0] + i) + load(other + i), sums[0] + i);
    }
    narrow(shape.part(values ? gradients.v : gradients.k, rows, task.head), Panel{sums[0] + first, shape.stride});
  }
}

}  // namespace
}  // namespace weft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace weft::cpu {

// Workers that share a head leave their sums in their scratch memory, and add them up when all have finished.
void CpuDevice::attention_backward(AttentionGradients gradients, ConstTensor dy, ConstTensor y, ConstTensor stats,
                                   const AttentionInputs& inputs) {
  const bool pairs = paired_ && inputs.q.dtype == DType::bf16;
  const int64_t sums_size = 2 * longest_keys(inputs) * round_up(inputs.head_dim(), kMostLanes);
  const int64_t sums_end = (team_.threads() > 1 ? 2 : 1) * sums_size;
  // Those of a head that another worker has begun must outlast this one's later heads.
  const auto sums_of = [&](const HeadTask& task, int worker) {
    return team_.scratch(worker) + (task.workers > 1 && worker > task.first_worker ? sums_size : 0);
  };
  const auto split = for_each_head(inputs, inputs.kv_heads, [&](const HeadTask& task, Worker worker) {
    WEFT_SIMD(backward_head)
    (gradients, dy, y, stats, inputs, task, pairs, sums_of(task, worker.index), worker.scratch + sums_end);
  });
  if (split.empty()) return;
  team_.run(inputs.q.size() * longest_keys(inputs), [&](Worker worker) {
    if (worker.index >= std::ssize(split)) return;
    ++*worker.tasks;
    for (const HeadTask& task : split[worker.index]) {
      if (task.workers == 1) continue;
      std::vector<float*> sums(task.workers);
      for (int i = 0; i < task.workers; ++i) sums[i] = sums_of(task, task.first_worker + i);
      WEFT_SIMD(finish_shared_head)(gradients, inputs, task, worker.index, sums);
    }
  });
}

}  // namespace weft::cpu
#endif
