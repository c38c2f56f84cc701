#pragma once

#include "kernels/tensor.hpp"

// The definition of the checksum of a flat array's bits, shared by every back end. It is the sum, modulo 2^64, of each
// 32-bit word times the key of its position, so it does not depend on the order or on how the array is cut, and zeros
// add nothing. A 16-bit element is the upper half of a word, and a 64-bit one is two words.
//
// Keys are odd, and repeat after 2^31 words. So any change to one word changes the sum for certain, and within that
// distance so do any two flipped bits and any swap of two words.
namespace weft {

inline constexpr uint32_t kChecksumFirstKey = 0x9E3779B1U;
inline constexpr uint32_t kChecksumKeyStep = 2 * kChecksumFirstKey;

constexpr uint32_t checksum_key(int64_t position) {
  return kChecksumFirstKey + static_cast<uint32_t>(position) * kChecksumKeyStep;
}

constexpr uint64_t checksum_term(uint32_t word, int64_t position) {
  return uint64_t{word} * checksum_key(position);
}

// Where an optimizer's op adds the checksums of the state that it passes over.
struct StateChecksums {
  enum Array { weights, first_moment, second_moment, working_weights };
  static constexpr int kArrays = 4;

  Tensor sums;        // contiguous i64[kArrays, 2], or absent: for each array, as the op finds it and as it leaves it
  int64_t first = 0;  // the position of the op's first element

  uint64_t* of(Array array) const { return sums.empty() ? nullptr : sums.row_range(array, 1).as<uint64_t>(); }
};

// Of flat x in host memory. It needs no device, so any thread may call it.
uint64_t host_checksum(ConstTensor x, int64_t first = 0);

}  // namespace weft
