#pragma once

#include <bit>
#include <cstdint>
#include <limits>

namespace weft {

// top_tokens()'s order as one integer: the larger logit ranks higher, and then the lower id. NaN ranks as minus
// infinity. No two tokens of a row have the same rank, and none has rank 0.
using TokenRank = uint64_t;

constexpr TokenRank token_rank(float logit, int32_t id) {
  constexpr float kLowest = -std::numeric_limits<float>::infinity();
  constexpr uint32_t kSign = 0x80000000U;
  const auto bits = std::bit_cast<uint32_t>(logit > kLowest ? logit + 0.0F : kLowest);  // the sum turns -0 into 0
  return TokenRank{(bits & kSign) != 0 ? ~bits : bits | kSign} << 32 | ~static_cast<uint32_t>(id);
}

constexpr int32_t ranked_id(TokenRank rank) {
  return static_cast<int32_t>(~static_cast<uint32_t>(rank));
}

constexpr float ranked_logit(TokenRank rank) {
  constexpr uint32_t kSign = 0x80000000U;
  const auto bits = static_cast<uint32_t>(rank >> 32);
  return std::bit_cast<float>((bits & kSign) != 0 ? bits ^ kSign : ~bits);
}

}  // namespace weft
