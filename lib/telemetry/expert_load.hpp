#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace weft {

// The tokens that each expert has had, over some updates. It is empty for a dense model.
class ExpertLoad {
 public:
  // A load is an expert's tokens over its block's mean, so 1 is even. These are over all blocks.
  struct Summary {
    double least = 1;
    double most = 1;
    int64_t idle = 0;  // experts with no token
  };

  // `tokens` has one block after the other, each with so many experts.
  void add(std::span<const int64_t> tokens, int64_t experts);

  bool empty() const { return blocks_.empty(); }
  int64_t updates() const { return updates_; }
  const std::vector<std::vector<int64_t>>& blocks() const { return blocks_; }
  Summary summary() const;

 private:
  std::vector<std::vector<int64_t>> blocks_;
  int64_t updates_ = 0;
};

}  // namespace weft
