#pragma once

#include <algorithm>
#include <string>
#include <vector>

namespace weft {

// From 1 up.
inline std::vector<int> divisors_of(int whole) {
  std::vector<int> divisors;
  for (int size = 1; size <= whole; ++size) {
    if (whole % size == 0) divisors.push_back(size);
  }
  return divisors;
}

// For a message: the next divisor below `asked`, which is none itself, and the next above if there is one.
inline std::vector<std::string> nearest_divisors(int whole, int asked) {
  const std::vector<int> divisors = divisors_of(whole);
  const auto above = std::ranges::upper_bound(divisors, asked);
  std::vector<std::string> nearest{std::to_string(*std::prev(above))};
  if (above != divisors.end()) nearest.push_back(std::to_string(*above));
  return nearest;
}

}  // namespace weft
