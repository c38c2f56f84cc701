#pragma once

#include "harness.hpp"

namespace weft::test {

// For the ops that work token by token.
class RowOpTest : public TypedOpTest {
 protected:
  static void for_each_case(const std::function<void(int64_t rows, int64_t cols, Placement)>& check) {
    for (const auto& [rows, cols] : {std::pair{1, 1}, {3, 7}, {1, 64}, {67, 130}, {33, 768}, {2, 4099}}) {
      for (const Placement placement : {Placement::dense, Placement::strided}) {
        SCOPED_TRACE(fmt::format("{}x{}, placement {}", rows, cols, static_cast<int>(placement)));
        check(rows, cols, placement);
      }
    }
  }

  std::vector<int32_t> random_ids(int64_t count, int64_t limit) {
    std::vector<int32_t> ids(count);
    for (int32_t& id : ids) id = static_cast<int32_t>(random_bits() % limit);
    return ids;
  }
};

}  // namespace weft::test
