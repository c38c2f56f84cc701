#pragma once

#include <array>

#include "kernels/tensor.hpp"

namespace weft::cpu {

// The cache lines of some blocks of matrices, which are fetched one by one between multiply-adds. A burst of them would
// stall the core as long as the misses that it is to prevent.
class Fetches {
  static constexpr uintptr_t kLineBytes = 64;

  struct Run {
    uintptr_t begin = 0;
    uintptr_t end = 0;
  };

 public:
  // Small enough to stay in registers.
  class Cursor {
   public:
    explicit Cursor(const Run* runs) : next_(runs) {}

    __attribute__((always_inline)) void fetch_line() {
      if (run_.begin < run_.end) {
        __builtin_prefetch(reinterpret_cast<const void*>(run_.begin), 0, 2);
        run_.begin += kLineBytes;
      } else if (next_->end != 0) {
        run_ = *next_++;
      }
    }

   private:
    Run run_;
    const Run* next_;
  };

  void clear() { count_ = 0; }

  // Rows that find no room are left to the processor.
  void add(ConstTensor block) {
    if (block.empty()) return;
    const int64_t size = size_of(block.dtype);
    auto row = reinterpret_cast<uintptr_t>(block.data);
    for (int64_t i = 0; i < block.rows && count_ + 1 < runs_.size(); ++i, row += block.stride * size) {
      runs_[count_++] = {row & ~(kLineBytes - 1), row + block.cols * size};
    }
  }

  Cursor start() {
    runs_[count_] = {};
    return Cursor(runs_.data());
  }

 private:
  std::array<Run, 96> runs_;
  size_t count_ = 0;
};

}  // namespace weft::cpu
