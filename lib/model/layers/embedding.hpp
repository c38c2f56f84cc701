#pragma once

#include "model/layers/linear.hpp"
#include "model/layers/norm.hpp"

namespace weft {

// y = dropout(norm(project(scale * token table[ids]) + positions)), where the norm and the projection are optional.
class Embedding {
 public:
  explicit Embedding(Builder builder, Slot shared_table = {});

  Slot token_table() const { return tokens_; }

  // Whether any of its parameters is trained. If not, it needs no backward pass.
  bool is_trained() const { return is_trained_; }

  void forward(const Pass& pass, Tensor y) const;
  void backward(const Pass& pass, Tensor gradient) const;  // spoils `gradient`

 private:
  float scale_;
  int32_t pad_id_;
  float dropout_;
  uint32_t site_;
  bool is_trained_ = false;
  Slot tokens_;
  Slot positions_;
  Linear projection_;
  Norm norm_;
  ConstTensor sinusoids_;
  Tensor before_projection_;
  Tensor before_norm_;
};

}  // namespace weft
