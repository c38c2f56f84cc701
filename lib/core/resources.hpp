#pragma once

#include <cstdint>

// What the operating system gives this process, and what it has taken.
namespace weft {

// In cores; infinite if no control group sets one.
double cpu_quota();

// The host's memory, or the limit of this process's control groups if that is lower.
std::int64_t memory_limit();

std::int64_t resident_bytes();
std::int64_t peak_resident_bytes();

}  // namespace weft
