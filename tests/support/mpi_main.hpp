#pragma once

#include "comm/world.hpp"

namespace weft::test {

// The job that runs this test program, for tests registered with RANKS.
const World& world();

}  // namespace weft::test
