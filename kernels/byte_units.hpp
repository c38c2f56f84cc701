#pragma once

#include <cstdint>

namespace weft::byte_units {

inline constexpr std::int64_t kMiB = 1 << 20;
inline constexpr std::int64_t kGiB = 1 << 30;

}  // namespace weft::byte_units
