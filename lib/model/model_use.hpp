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

  Workload workload() const {
    const BatchLimits usual = usual_limits.value_or(limits);
    return {dtype, usual.tokens, usual.sequences, usual.length};
  }
};

}  // namespace weft
