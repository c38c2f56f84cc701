#pragma once

#include <cstdint>
#include <string>

// What the operating system gives this process, and what it has taken.
namespace weft {

// In cores; infinite if no control group sets one.
double cpu_quota();

// The host's memory, or the limit of this process's control groups if that is lower. `root` holds proc and sys.
std::int64_t memory_limit(const std::string& root = "/");

// What the host can still give out without swapping.
std::int64_t available_bytes();

// Call it before opening one more of DATA's files, which stay open. It raises this process's limit on open files if
// that is near, and throws InputError if too few would be left for checkpoints and connections.
void make_room_for_open_file();

std::int64_t resident_bytes();
std::int64_t peak_resident_bytes();

}  // namespace weft
