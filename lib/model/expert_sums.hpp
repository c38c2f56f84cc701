#pragma once

#include <vector>

#include "kernels/exact_sum.hpp"

namespace weft {

// What micro-batches add up about a model's experts, on the host.
struct ExpertSums {
  ExactSum balance_loss;      // each micro-batch's, with no coefficient, times its tokens that count in the loss
  std::vector<int64_t> load;  // the tokens of each expert, for one block with experts after the other
};

}  // namespace weft
