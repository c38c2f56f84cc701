#pragma once

#include "comm/world.hpp"

namespace weft {

// The physical cores of a node.
struct CoreUse {
  int bound = 0;    // that any of its ranks may run on
  int present = 0;  // that the job could use, within the container's CPU quota

  bool wasteful() const { return 2 * bound <= present; }
};

CoreUse core_use(const World& world);  // collective

// For a wasteful binding: what it is, and the launcher's flag that undoes it.
std::string advice_on_binding(const std::string& host, CoreUse cores);

// Collective. The threads that this rank should compute with: OMP_NUM_THREADS if it is set, or else its share of the
// physical cores that it may run on, within the container's CPU quota. Warns if the launcher's binding wastes cores.
int default_threads(const World& world);

}  // namespace weft
