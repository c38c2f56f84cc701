#pragma once

#include <string>

namespace weft {

// Kills the processes on this host that the launches of one job script have left, stopped ones too, and waits until
// they have let go of their memory and GPUs. They are known by the script's word in their environment. Returns false if
// one is still there after that many seconds, as in a driver or a file system that hangs.
bool end_leftovers(const std::string& script, double seconds);

}  // namespace weft
