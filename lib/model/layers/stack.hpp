#pragma once

#include <vector>

#include "model/layers/sublayer.hpp"
#include "model/layers/unit_walk.hpp"

namespace weft {

// The blocks of an encoder or a decoder.
class Stack {
 public:
  // Which of a stack's inputs come from trained parameters.
  struct TrainedInputs {
    bool embedding = true;
    bool source = false;
  };

  // Declares its parameters in new units. A decoder attends to the `encoder`, if there is one.
  Stack(Builder builder, const StackSpec* encoder, TrainedInputs trained);

  // Whether its output depends on anything that is trained.
  bool needs_gradient() const { return spans_.back().back().needs_gradient; }

  Tensor input() const { return spans_.front().front().input; }
  ConstTensor output() const { return spans_.back().back().output; }

  // Appends the units that a pass goes through.
  void add_forward_route(std::vector<int>& route) const;
  void add_backward_route(std::vector<int>& route) const;

  void forward(UnitWalk& walk, const DeviceBatch& batch, Context context);

  // Turns `gradient` from that of the output into that of the input, but stops below the lowest trained parameter.
  void backward(UnitWalk& walk, const DeviceBatch& batch, Tensor gradient, Context context) const;

 private:
  // A sublayer, and the residual stream before and after it.
  struct Stage {
    Sublayer sublayer;
    Tensor input;
    Tensor residual;
    Tensor output;
    bool redone = false;         // the output is not kept
    bool needs_gradient = true;  // it, or something before it, is trained
  };
  using Span = std::vector<Stage>;  // what is recomputed together: a block, or with smaller units a sublayer

  bool is_recomputed(const Span& span) const { return recompute_ && &span != &spans_.back(); }
  const Stage* stage_before(const Span& span, const Stage& stage) const;
  static void run(const Span& span, UnitWalk& walk, const DeviceBatch& batch, const Context& context,
                  bool wants_output);

  bool recompute_;
  std::vector<Span> spans_;
  KeyValueCache self_cache_;
  KeyValueCache cross_cache_;
};

}  // namespace weft
