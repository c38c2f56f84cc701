#pragma once

#include <string>
#include <vector>

#include "core/file.hpp"

// Finds the files that a user names. A failure is never taken for absence: one that the user can mend, such as a
// missing permission, is a PathError, and any other is retried and then an IoError.
namespace weft {

// A dangling link counts, so that opening it fails aloud.
bool is_present(const Path& path);

// What a path leads to, through any links.
enum class PathKind { nothing, file, folder, other };
PathKind kind_of(const Path& path);

// The names in a folder, sorted. There are none if the path leads to no folder.
std::vector<std::string> list_folder(const Path& folder);

// The paths that a pattern such as crawl/*/part-?.jsonl matches, sorted. Only a dot matches the dot of a hidden name.
std::vector<Path> expand_pattern(const Path& pattern);

}  // namespace weft
