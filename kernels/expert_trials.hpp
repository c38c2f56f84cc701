#pragma once

#include "kernels/op_shapes.hpp"
#include "kernels/samples.hpp"

namespace weft {

// The self-check's runs of the experts' ops on one device. Each gives the values of its results.
class ExpertTrial {
 public:
  using Results = std::vector<std::vector<double>>;

  ExpertTrial(Samples& samples, DType dtype, int64_t tokens, const OpShapes::Experts& shape);

  Results route();
  Results route_backward();
  Results grouped_matmuls();
  Results weighted_glu_backward();
  Results combine();

 private:
  Tensor random(int64_t rows, int64_t cols, float bound = 1) { return samples_.random(dtype_, rows, cols, bound); }
  Results read(std::initializer_list<Tensor> tensors);

  Samples& samples_;
  Device& device_;
  DType dtype_;
  OpShapes::Experts shape_;
  int64_t rows_;  // sorted
  Tensor logits_;
  Tensor usage_;
  Routing routing_;
};

}  // namespace weft
