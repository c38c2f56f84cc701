#pragma once

#include <cstdint>
#include <vector>

namespace weft {

// Items of unequal lengths in bins of one capacity. A resumed run's data depends on every choice that is made here.
class Packing {
 public:
  Packing() = default;

  // The lengths are sorted, rising, and lie in [1, capacity]. An item is known by its place among them.
  Packing(std::vector<int32_t> lengths, int64_t capacity, uint64_t key);

  int64_t bins() const { return std::ssize(starts_) - 1; }
  int64_t length_of(int64_t item) const { return lengths_[item]; }

  // Bin b has the items at [start_of(b), start_of(b + 1)) in either of the lists below.
  int64_t start_of(int64_t bin) const { return starts_[bin]; }
  std::vector<int64_t> items() const { return by_bin(bin_of_); }

  // With other company for each key: items of nearly the same length have changed places, where their bins had room.
  std::vector<int64_t> exchanged_items(uint64_t key) const;

 private:
  std::vector<int64_t> by_bin(const std::vector<int64_t>& bin_of) const;

  std::vector<int32_t> lengths_;
  std::vector<int64_t> bin_of_;
  std::vector<int64_t> starts_{0};
  std::vector<int64_t> room_;  // by bin
  int64_t tolerance_ = 0;      // the room that a full bin may have
};

// The first capacity from `least` to twice that whose bins are about 97.5% full, or else the one that fills best. The
// lengths are as for a Packing.
int64_t capacity_that_fills(const std::vector<int32_t>& lengths, int64_t least);

}  // namespace weft
