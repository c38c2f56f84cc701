#pragma once

#include "comm/world.hpp"

namespace weft {

// Collective. The threads that this rank should compute with: OMP_NUM_THREADS if it is set, or else its share of the
// physical cores that it may run on, within the container's CPU quota. Warns if the launcher's binding wastes cores.
int default_threads(const World& world);

}  // namespace weft
