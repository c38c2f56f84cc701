#pragma once

#include <optional>

#include "kernels/wire_codec.hpp"

namespace weft {

// How replicas spare a slow link. Fields have the names of their flags; docs/slow-links.md has the defaults' reasons.
struct LinkOptions {
  WireFormat wire_format = WireFormat::fp32;
  int64_t local_updates = 0;  // between merges; 0 is none
  std::optional<int64_t> local_updates_after;
  double outer_lr = 1;
  double outer_momentum = 0.5;

  int64_t synchronous_updates() const {
    return local_updates_after.value_or(std::min<int64_t>(8 * local_updates, 200));
  }
};

}  // namespace weft
