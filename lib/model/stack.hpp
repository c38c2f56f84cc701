#pragma once

#include <vector>

#include "model/model_use.hpp"
#include "model/sublayer.hpp"
#include "model/unit_walk.hpp"

namespace weft {

// The blocks of an encoder or a decoder, and their buffers. With no tokens, a pass only walks their units.
class Stack {
 public:
  // Declares its parameters in new units.
  Stack(Side side, const ModelUse& use, ParameterLayout& layout, Arena& arena);

  Tensor input() const { return spans_.front().front().input; }
  ConstTensor output() const { return spans_.back().back().output; }

  // Appends the units that a pass goes through.
  void add_forward_route(std::vector<int>& route) const;
  void add_backward_route(std::vector<int>& route) const;

  struct Run {
    Ops& ops;
    const DeviceBatch& batch;
    UnitWalk& walk;
    Sublayer::Context context;
  };
  void forward(const Run& run);

  // Turns `gradient` from that of the output into that of the input.
  void backward(const Run& run, Tensor gradient, const Sublayer::Scratch& scratch);

 private:
  // A sublayer and its buffers. Where nothing is kept for the backward pass, all layers have the same ones.
  struct Step {
    Sublayer sublayer;
    Sublayer::Saved saved;
    Tensor input;
    Tensor output;
  };
  using Span = std::vector<Step>;  // what is recomputed together: a block, or with smaller units a sublayer

  bool is_recomputed(const Span& span) const { return recompute_ && &span != &spans_.back(); }
  void run_forward(const Run& run, const Span& span, bool wants_output);

  bool recompute_;
  bool pre_norm_;
  std::vector<Span> spans_;
  KeyValueCache self_cache_;
  KeyValueCache cross_cache_;
};

}  // namespace weft
