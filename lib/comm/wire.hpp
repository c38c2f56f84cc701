#pragma once

#include "kernels/wire_codec.hpp"

namespace weft {

// How the values of one sum between replicas are coded on their way.
//
// Each of the k owners sums one share of the values. The others send it their codes for that share; it adds them to its
// own values in fp32, and sends the codes of the result to all. Every rank, itself included, then takes what those
// decode to. So each rank rounds each value once, and one array of feedback serves both stages.
struct WireCoding {
  WireFormat format = WireFormat::fp32;
  Feedback feedback;
  Tensor staging;  // i32, of wire_staging_words(); sums may share it. MPI codes one message at a time, and needs none.
};

// Shares are whole blocks. The last ones may be short or empty.
constexpr int64_t wire_share_size(int64_t size, int ranks) {
  return round_up(ceil_div(size, ranks), kWireBlock);
}
constexpr Range wire_share(int64_t size, int rank, int ranks) {
  const int64_t share = wire_share_size(size, ranks);
  return {std::min(size, rank * share), std::min(size, (rank + 1) * share)};
}

// All shares on their way out, and all on their way in.
constexpr int64_t wire_staging_words(WireFormat format, int64_t size, int ranks) {
  return 2 * int64_t{ranks} * wire_words(format, wire_share_size(size, ranks));
}

}  // namespace weft
