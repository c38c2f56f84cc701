#pragma once

#include "model/config.hpp"
#include "model/parameters.hpp"
#include "model/pass.hpp"

namespace weft {

// y = dropout(norm(project(scale * token table[ids]) + positions)), where the norm and the projection are optional.
class Embedding {
 public:
  // Declares its parameters in the layout's newest unit. Sequences have at most `length` tokens.
  Embedding(const ModelConfig& config, ParameterLayout& layout, const TokenBuffers& buffers, int64_t length);

  Slot token_table() const { return tokens_; }

  // Fills the table of sinusoids.
  void prepare(Device& device) const;

  void forward(const Pass& pass, Tensor y) const;
  void backward(const Pass& pass, Tensor gradient) const;  // spoils `gradient`

 private:
  float scale() const;

  const ModelConfig& config_;
  Slot tokens_;
  Slot positions_;
  LinearSlots projection_;
  NormSlots norm_;
  Tensor sinusoids_;
  Tensor before_projection_;
  Tensor before_norm_;
  Tensor norm_stats_;
};

}  // namespace weft
