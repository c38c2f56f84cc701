#pragma once

#include "comm/world.hpp"

namespace weft {

// Names a rank that keeps computing more slowly than the rest, and so holds them all up.
class StragglerWatch {
 public:
  StragglerWatch(const World& world, bool deals_experts) : world_(world), deals_experts_(deals_experts) {}

  // Collective, after each update. `busy_seconds` is its time on this rank, less the waits for other ranks.
  void update(int64_t local_tokens, double busy_seconds);

 private:
  const World& world_;
  bool deals_experts_;
  int64_t updates_ = 0;
  int64_t tokens_ = 0;  // in this window of updates
  double seconds_ = 0;
  int suspect_ = -1;
  int64_t strikes_ = 0;  // windows in a row
};

}  // namespace weft
