#pragma once

#include <atomic>

#include "kernels/exact_sum.hpp"

namespace weft::cpu {

// Adds one thread's sum to the limbs that all threads share.
inline void merge_atomically(int64_t* limbs, const ExactSum& sum) {
  for (int i = 0; i < ExactSum::kLimbs; ++i) {
    std::atomic_ref(limbs[i]).fetch_add(sum.limbs[i], std::memory_order_relaxed);
  }
}

}  // namespace weft::cpu
