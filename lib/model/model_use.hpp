#pragma once

#include <optional>

#include "model/device_batch.hpp"
#include "model/parameters.hpp"

namespace weft {

// What the backward pass computes again, so that the forward pass need not keep it.
enum class Recompute {
  none,
  cheap,   // the results of norms and of activation functions
  blocks,  // all but the input of each block, or with smaller units of each sublayer
};

// What a model's buffers must be ready for.
struct ModelUse {
  Mode mode = Mode::train;  // a model that trains can evaluate too
  DType dtype = DType::f32;
  BatchLimits limits;
  int64_t batches_in_flight = 1;  // between two waits for the device

  Recompute recompute = Recompute::none;
  UnitSize unit_size = UnitSize::block;

  // A CPU sums a bias's gradient at no cost while it packs a matmul. A GPU needs a neighbouring op for that.
  bool matmuls_sum_biases = false;

  // For a beam search, in any mode: the most tokens that its hypotheses have together. Within the limits, each counts
  // as a sequence of one token.
  int64_t beam_rows = 0;

  // If `limits` were raised only for scoring, those of before. A GPU chooses its kernels by these, so training keeps
  // its speed and its bits.
  std::optional<BatchLimits> usual_limits{};

  // Only in training: the members of the expert axis, among which each block's experts are dealt.
  int expert_parts = 1;

  // So many ranks share each micro-batch of a model that trains. A beam search is not shared, and needs these rows.
  int64_t context_parallel = 1;
  int64_t search_rows = 0;

  // The tokens that one rank holds of a micro-batch.
  int64_t rows() const { return rows_within(limits); }
  int64_t rows_within(const BatchLimits& bounds) const {
    return std::max(ceil_div(bounds.tokens, context_parallel), search_rows);
  }

  Workload workload() const {
    const BatchLimits usual = usual_limits.value_or(limits);
    return {.dtype = dtype,
            .tokens = rows_within(usual),
            .sequences = usual.sequences,
            .length = usual.length,
            .context_parts = context_parallel};
  }
};

}  // namespace weft
