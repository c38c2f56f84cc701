#pragma once

#include <array>
#include <string_view>

#include "comm/communicator.hpp"

namespace weft {

// What corpus chrF is made of, with sacreBLEU's defaults: runs of 1 to 6 characters, no white space, and recall weighed
// twice as much as precision. The counts are integers, so the order of sentences does not matter.
class Chrf {
 public:
  void add(std::string_view hypothesis, std::string_view reference);

  // Collective.
  void sum_over(const Communicator& ranks);

  // From 0 to 100.
  double score() const;

 private:
  static constexpr size_t kOrders = 6;
  using Counts = std::array<int64_t, kOrders>;

  Counts in_hypotheses_{};
  Counts in_references_{};
  Counts matches_{};
};

}  // namespace weft
