#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "core/error.hpp"

namespace weft {

using std::int32_t;
using std::int64_t;
using std::uint32_t;
using std::uint64_t;

constexpr int64_t ceil_div(int64_t value, int64_t divisor) {
  return (value + divisor - 1) / divisor;
}
constexpr int64_t round_up(int64_t value, int64_t multiple) {
  return ceil_div(value, multiple) * multiple;
}

// An integer conversion that throws rather than wraps.
template <class To, class From>
To checked_cast(From value) {
  if (!std::in_range<To>(value)) throw Error("{} does not fit a {}-bit integer", value, 8 * sizeof(To));
  return static_cast<To>(value);
}

// The half-open interval [begin, end).
struct Range {
  int64_t begin = 0;
  int64_t end = 0;

  constexpr int64_t size() const { return end - begin; }
  constexpr bool empty() const { return end <= begin; }
  constexpr Range intersect(Range other) const {
    const int64_t first = std::max(begin, other.begin);
    return {first, std::max(first, std::min(end, other.end))};
  }
  friend constexpr bool operator==(Range, Range) = default;
};

}  // namespace weft
