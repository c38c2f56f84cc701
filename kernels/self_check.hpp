#pragma once

#include <string>
#include <vector>

#include "kernels/device.hpp"

namespace weft {

// Both numbers are shares of the largest magnitude in a result. An allowance of 0 demands equal values.
struct OpCheck {
  std::string op;
  double disagreement = 0;
  double allowance = 0;

  bool passed() const { return disagreement <= allowance; }
};

// Runs every op in this working type on both devices, with the same seeded inputs and shapes that reach each of a
// GPU's paths. The list of ops does not depend on the devices or on the type. Calls device.reserve() once.
std::vector<OpCheck> check_ops(Device& device, Device& reference, DType dtype);

}  // namespace weft
