#pragma once

#include "kernels/tensor.hpp"

// The definition of a dropout mask, shared by every back end. A mask is never stored: it is a function of the token's
// place in the data, the place in the model and the column, so neither batching nor ranks change it.
namespace weft {

struct Dropout {
  float probability = 0;
  uint32_t site = 0;        // tells this use of dropout from the model's others
  ConstTensor row_keys;     // i32[1, N], one random key for each token
  uint32_t first_head = 0;  // in attention on some of a layer's heads, the number of the first

  constexpr bool active() const { return probability > 0; }
  // An element is kept, and multiplied by scale(), if its draw is at least threshold().
  constexpr uint32_t threshold() const {
    return static_cast<uint32_t>(static_cast<double>(probability) * 4294967296.0);
  }
  constexpr float scale() const { return 1.0F / (1.0F - probability); }
};

inline constexpr uint32_t kMix32First = 0x7FEB352DU;
inline constexpr uint32_t kMix32Second = 0x846CA68BU;
inline constexpr uint32_t kDropoutStep = 0x9E3779B9U;

constexpr uint32_t mix32(uint32_t x) {
  x = (x ^ (x >> 16)) * kMix32First;
  x = (x ^ (x >> 15)) * kMix32Second;
  return x ^ (x >> 16);
}

// `head` is the query head in attention, and 0 elsewhere.
constexpr uint32_t dropout_row_seed(uint32_t row_key, uint32_t site, uint32_t head) {
  return mix32(mix32(row_key + site * kDropoutStep) ^ head);
}

// In attention, `column` is the key's position in its sequence.
constexpr uint32_t dropout_draw(uint32_t row_seed, uint32_t column) {
  return mix32(row_seed + column * kDropoutStep);
}

}  // namespace weft
