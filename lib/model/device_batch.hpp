#pragma once

#include <vector>

#include "data/micro_batch.hpp"
#include "kernels/arena.hpp"

namespace weft {

enum class Mode {
  train,     // with dropout
  evaluate,  // without
  decode,    // one sequence, which continues the tokens in the key/value cache
};

// A micro-batch as the layers see it. The tensors are i32[1, N].
struct DeviceBatch {
  Mode mode = Mode::evaluate;
  int64_t tokens = 0;
  int64_t cached = 0;  // in decoding, the tokens that came before these
  ConstTensor inputs;
  ConstTensor targets;
  ConstTensor positions;
  ConstTensor dropout_keys;
  ConstTensor input_order;  // for Scatter; only in training
  ConstTensor position_order;
  Sequences queries;
  Sequences keys;  // the same, but for the cached tokens

  Dropout dropout(float rate, uint32_t site) const { return {mode == Mode::train ? rate : 0, site, dropout_keys}; }
};

// Carries micro-batches to the device, each in one copy from pinned memory.
class BatchStage {
 public:
  // The host may run `depth` micro-batches ahead of the device without waiting for it.
  BatchStage(Device& device, Arena& arena, const BatchLimits& limits, int64_t depth);

  // The result is valid until the next call.
  DeviceBatch put(const MicroBatch& batch, Mode mode, int32_t first_position, int64_t cached);

  // Tells the stage that the device has been synchronised.
  void recycle() { used_ = 0; }

 private:
  void sort_by_value(std::span<int32_t> order, std::span<const int32_t> values);

  Device& device_;
  BatchLimits limits_;
  Tensor pinned_;  // a row for each micro-batch in flight
  Tensor on_device_;
  int64_t used_ = 0;
  std::vector<uint64_t> sort_keys_;
};

}  // namespace weft
