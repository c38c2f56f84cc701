#pragma once

#include "support/files.hpp"

namespace weft::test {

// The sanitizers' presets set these. Such a build reserves terabytes of address space, and keeps memory that has been
// freed.
inline bool is_sanitized() {
  return !environment("ASAN_OPTIONS").empty() || !environment("TSAN_OPTIONS").empty();
}

}  // namespace weft::test
