#pragma once

#include "kernels/no_ops.hpp"
#include "model/device_batch.hpp"
#include "model/parameters.hpp"

namespace weft {

// A unit's weights, in two flat buffers. Either is absent if the unit has none of that kind.
struct UnitWeights {
  ConstTensor trained;
  ConstTensor frozen;
};

// What a layer is given to work with: its side of the micro-batch, and the unit that holds its parameters. With no
// tokens the layers still run, but their ops do nothing.
struct Pass {
  Pass(Ops& all_ops, const DeviceBatch& side, const UnitWeights& unit, const UnitGradient& gradient = {})
      : ops(side.tokens > 0 ? all_ops : no_ops()), device(all_ops), batch(side), weights(unit), gradients(gradient) {}

  Ops& ops;
  Ops& device;  // for rows that come from other ranks, which a rank with no tokens may get too
  const DeviceBatch& batch;
  UnitWeights weights;
  UnitGradient gradients;    // only in the backward pass
  bool defers_sums = false;  // whoever submits the gradients first calls finish_sums()

  ConstTensor weights_of(Slot slot) const { return slot.in(slot.frozen ? weights.frozen : weights.trained); }
  Tensor gradient_of(Slot slot) const { return slot.frozen ? Tensor{} : slot.in(gradients.values); }

  Accumulation accumulation() const { return {gradients.fresh, defers_sums}; }

  // The same unit, for the rows of the micro-batch's other side.
  Pass on(const DeviceBatch& side) const {
    Pass other(device, side, weights, gradients);
    other.defers_sums = defers_sums;
    return other;
  }

  // The part of a buffer that this micro-batch uses.
  template <class Byte>
  TensorView<Byte> rows(TensorView<Byte> buffer) const {
    return buffer.first_rows(batch.tokens);
  }

  // The same of a buffer that is at least this wide.
  Tensor rows(Tensor buffer, int64_t width) const { return buffer.matrix(0, batch.tokens, width); }
};

}  // namespace weft
