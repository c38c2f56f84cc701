#pragma once

#include <array>

#include "model/layers/expert_usage.hpp"
#include "model/layers/key_value_cache.hpp"
#include "model/layers/linear.hpp"

namespace weft {

class ExpertDispatch;

// Buffers that all layers share in training. Nothing in them outlives one pass through a sublayer.
struct Scratch {
  Tensor narrow;  // the sublayer's own
  Tensor inner;
  Tensor wide;
  Tensor held;  // but this carries a gradient from one of two parallel branches to the other

  // Only for a HeadExchange. The sums are fp32.
  Tensor by_heads{};
  Tensor head_sums{};
};

// Of the declared widths. Each is cut from `idle`, a flat buffer that is not in use meanwhile, if that still has room.
inline Scratch take_scratch(Builder& builder, Tensor idle) {
  int64_t used = 0;
  const auto take = [&](int64_t width) {
    const int64_t size = round_up(builder.tokens * width, kUnitAlignment);
    if (used + size > idle.size()) return builder.take_own(width);
    return idle.matrix(std::exchange(used, used + size), builder.tokens, width);
  };
  const Declarations& widths = builder.declared;
  return {take(widths.narrow), take(widths.inner),    take(widths.wide),
          take(widths.held),   take(widths.by_heads), builder.take_stats(widths.head_sums)};
}

// What a branch may need besides its input.
struct Context {
  Scratch scratch;
  const DeviceBatch* source_batch = nullptr;
  ConstTensor source;  // [Ns, Ds] the encoder's output
  // Its gradient ends in the first. The layers add to it in turns, since a 16-bit sum in place costs a GPU another
  // pass. They are absent if nothing in the encoder is trained.
  std::array<Tensor, 2> source_gradients;
  KeyValueCache* self_cache = nullptr;
  KeyValueCache* cross_cache = nullptr;
  ExpertUsage* expert_usage = nullptr;
  ExpertDispatch* expert_dispatch = nullptr;  // with --expert-parallel
  bool recomputes = false;  // this is the backward pass, and it runs the sublayer's forward pass again
};

// What a sublayer adds to the residual stream: attention, an MLP or experts. Each pass comes in two halves, since the
// matmul at the branch's end may be in another unit than the rest. The branch keeps what its backward pass needs.
class Branch {
 public:
  struct Place {
    std::string block;  // "decoder.layers.3"
    int64_t layer;
    uint32_t dropout_site;
  };

  virtual ~Branch() = default;

  virtual void forward_input(const Pass& pass, ConstTensor x, const Context& context) const = 0;
  virtual void forward_output(const Pass& pass, Tensor y, const Epilogue& epilogue, const Context& context) const = 0;

  // The first leaves its result for the second, and the gradient of output_bias() to the caller. dx may be x.
  virtual void backward_output(const Pass& pass, ConstTensor dy, const Context& context) const = 0;
  virtual void backward_input(const Pass& pass, Tensor dx, ConstTensor x, const Epilogue& epilogue,
                              const Context& context) const = 0;

  Slot output_bias() const {
    return !output_.present() || matmul_sums_bias_ || output_.bias().frozen ? Slot{} : output_.bias();
  }

  // Whether backward_input() reads x.
  bool needs_input() const { return input_.needs_input(); }

  // If backward_output() reads x too, the buffer in which x must be given.
  Tensor kept_input() const { return kept_input_; }

 protected:
  // Between declaring the parameters of the two halves.
  void begin_output(Builder& builder) {
    matmul_sums_bias_ = builder.use.matmuls_sum_biases;
    ModelParameters& table = builder.declared.parameters;
    if (builder.use.unit_size == UnitSize::matrix) table.add_unit(table.units().back().name);
  }

  Linear output_in_backward() const { return matmul_sums_bias_ ? output_ : output_.without_bias(); }

  Linear input_;
  Linear output_;
  Tensor kept_input_;

 private:
  bool matmul_sums_bias_ = false;
};

}  // namespace weft
