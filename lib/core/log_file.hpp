#pragma once

#include "core/file.hpp"

namespace weft::log {

// From now on this process also appends its log and its alerts to the file. Throws InputError if it cannot.
void copy_to_file(const Path& path);

}  // namespace weft::log
