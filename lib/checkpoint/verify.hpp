#pragma once

#include "checkpoint/reader.hpp"

namespace weft {

// Reads a whole checkpoint in this process. Throws InputError unless every array has its checksum and is finite.
void verify_checkpoint(const Path& path);

}  // namespace weft
