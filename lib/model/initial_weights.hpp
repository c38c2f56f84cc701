#pragma once

#include <span>

#include "model/parameters.hpp"

namespace weft {

// The start values of a parameter's elements from `first` on. Each is a function of the seed, the parameter's name and
// the element's index, and has the same bits on any processor.
void initial_weights(std::span<float> values, const Parameter& parameter, int64_t first, uint64_t seed);

}  // namespace weft
