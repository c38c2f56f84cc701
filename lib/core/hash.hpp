#pragma once

#include <cstdint>
#include <string_view>

// Checkpoints and the order of data depend on these functions: their values must never change.
namespace weft {

// A bijection in which every input bit affects every output bit (the SplitMix64 finaliser).
constexpr std::uint64_t mix64(std::uint64_t x) {
  x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9ULL;
  x = (x ^ (x >> 27)) * 0x94D049BB133111EBULL;
  return x ^ (x >> 31);
}

// The `counter`th random number of the stream `key`. The result can serve as the key of a further stream.
constexpr std::uint64_t keyed_random(std::uint64_t key, std::uint64_t counter) {
  return mix64(mix64(key) + (counter + 1) * 0x9E3779B97F4A7C15ULL);
}

// XXH3, 64 bits.
std::uint64_t hash_bytes(std::string_view bytes, std::uint64_t seed = 0);

}  // namespace weft
