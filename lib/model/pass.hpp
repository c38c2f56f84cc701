#pragma once

#include "model/device_batch.hpp"

namespace weft {

// What a layer is given to work with: the micro-batch, and the unit that holds the layer's parameters.
struct Pass {
  Ops& ops;
  const DeviceBatch& batch;
  ConstTensor weights;
  Tensor gradients;  // only in the backward pass

  // The part of a buffer that this micro-batch uses.
  template <class Byte>
  TensorView<Byte> rows(TensorView<Byte> buffer) const {
    return buffer.first_rows(batch.tokens);
  }
};

// Takes buffers with one row for each token of the largest micro-batch.
struct TokenBuffers {
  Arena& arena;
  DType dtype;
  int64_t tokens;

  Tensor take(int64_t width) const { return arena.take(Use::activations, dtype, tokens, width); }
  Tensor take_stats(int64_t width) const { return arena.take(Use::activations, DType::f32, tokens, width); }
};

}  // namespace weft
