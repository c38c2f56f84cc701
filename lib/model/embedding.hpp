#pragma once

#include "model/norm.hpp"

namespace weft {

// y = dropout(norm(project(scale * token table[ids]) + positions)), where the norm and the projection are optional.
class Embedding {
 public:
  // Declares its parameters in the layout's newest unit, less a token table that is shared with it. Sequences have at
  // most `length` tokens.
  Embedding(Side side, ParameterLayout& layout, const TokenBuffers& buffers, int64_t length, Slot shared_table = {});

  Slot token_table() const { return tokens_; }

  // Rotary positions are applied by attention, from this table. Otherwise it is absent.
  ConstTensor rotations() const { return rotations_; }

  // Fills the table of sinusoids or rotations.
  void prepare(Device& device) const;

  void forward(const Pass& pass, Tensor y) const;
  void backward(const Pass& pass, Tensor gradient) const;  // spoils `gradient`

 private:
  float scale() const;
  Dropout dropout(const Pass& pass) const;

  Side side_;
  Slot tokens_;
  Slot positions_;
  LinearSlots projection_;
  Norm norm_;
  Tensor sinusoids_;
  Tensor rotations_;
  Tensor before_projection_;
  Tensor before_norm_;
  Tensor norm_stats_;
};

}  // namespace weft
