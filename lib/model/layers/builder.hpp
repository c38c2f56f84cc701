#pragma once

#include <algorithm>
#include <map>

#include "model/layers/position_table.hpp"
#include "model/model_parameters.hpp"
#include "model/model_use.hpp"
#include "model/token_exchange.hpp"

namespace weft {

// The multiply-adds of a pass for one token: in matmuls with weights, and in attention for each token of its length, by
// the layers' window.
struct Work {
  int64_t with_weights = 0;
  int64_t in_head = 0;  // of those, for a token that counts in the loss
  std::map<int64_t, int64_t> by_length;
  int64_t exchanged = 0;  // elements that go to other ranks of a context group
};

// Buffers that all adapters share, and their widths. Nothing in them outlives one call of a Linear.
struct AdapterScratch {
  int64_t width = 0;
  int64_t ranks = 0;
  Tensor wide;
  Tensor low_rank;
};

// What the layers of a model declare as they are built.
struct Declarations {
  ModelParameters parameters;
  PositionTables positions;
  Workload workload;
  TokenExchanges exchanges{};  // given after the layers are built, so a layer keeps a reference to this

  // The widths of the backward pass's Scratch.
  int64_t narrow = 0;
  int64_t inner = 0;
  int64_t wide = 0;
  int64_t held = 0;
  int64_t by_heads = 0;
  int64_t head_sums = 0;

  AdapterScratch adapters;
  Work forward;
  Work backward;
};

inline void raise_to(int64_t& most, int64_t value) {
  most = std::max(most, value);
}

// What a layer of one stack is built with. Its parameters go into the current unit.
class Builder {
 public:
  // Buffers have `rows` rows: by default, one for each token that a rank holds of the largest micro-batch.
  Builder(Declarations& declarations, const StackSpec& spec, bool encodes, const ModelUse& model_use, Arena& from,
          int64_t rows = 0)
      : declared(declarations),
        stack(spec),
        is_encoder(encodes),
        use(model_use),
        arena(from),
        tokens(rows > 0 ? rows : use.rows()) {}

  std::string name() const { return is_encoder ? "encoder" : "decoder"; }

  // Whether the backward pass computes the results of norms and activation functions again.
  bool redoes_cheap_ops() const { return use.mode == Mode::train && use.recompute == Recompute::cheap; }

  // The embedding has a stack's first site, and each sublayer two.
  uint32_t dropout_site(int64_t number) const { return (is_encoder ? 1 << 16 : 0) + static_cast<uint32_t>(number); }

  // A matmul with this matrix of the current unit, which in a backward pass is the first to use its gradient.
  void declare_matmul(Slot matrix) {
    declared.parameters.mark_as_overwritten(matrix);
    declared.forward.with_weights += matrix.rows * matrix.cols;
    declared.backward.with_weights += (matrix.frozen ? 1 : 2) * matrix.rows * matrix.cols;
  }

  ConstTensor take_positions(int64_t width, const std::optional<Rotary>& rotary = {}) {
    const int64_t length = use.limits.length;
    const int64_t before_long = length > stack.short_length() ? stack.short_length() : 0;
    return declared.positions.take(arena, stack.embedding.first_position + before_long + length, width, rotary,
                                   stack.embedding.positions);
  }

  Tensor take_own(int64_t width) { return arena.take(Use::activations, use.dtype, tokens, width); }

  // After recycle(), these three give the same buffers again, as far as they have the right widths.
  Tensor take(int64_t width) { return take(use.dtype, width); }
  Tensor take_stats(int64_t width) { return take(DType::f32, width); }
  Tensor take(DType dtype, int64_t width) {
    const auto found = std::ranges::find_if(free_, [&](Tensor old) { return old.dtype == dtype && old.cols == width; });
    if (found == free_.end()) return taken_.emplace_back(arena.take(Use::activations, dtype, tokens, width));
    const Tensor buffer = *found;
    free_.erase(found);
    return buffer;
  }
  void recycle() { free_ = taken_; }

  Declarations& declared;
  const StackSpec& stack;
  const bool is_encoder;
  const ModelUse& use;
  Arena& arena;
  const int64_t tokens;

 private:
  std::vector<Tensor> taken_;
  std::vector<Tensor> free_;
};

}  // namespace weft
