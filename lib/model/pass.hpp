#pragma once

#include "model/config.hpp"
#include "model/device_batch.hpp"
#include "model/parameters.hpp"

namespace weft {

// What a layer is given to work with: its side of the micro-batch, and the unit that holds its parameters.
struct Pass {
  Ops& ops;
  const DeviceBatch& batch;
  ConstTensor weights;
  UnitGradient gradients;  // only in the backward pass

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

// The encoder or the decoder of a model, for the layers that are built for it.
struct Side {
  const ModelConfig& model;
  bool is_encoder = false;

  const StackConfig& sizes() const { return is_encoder ? *model.encoder : model; }
  std::string name() const { return is_encoder ? "encoder" : "decoder"; }
  uint32_t first_dropout_site() const { return is_encoder ? 1 << 16 : 0; }
};

}  // namespace weft
