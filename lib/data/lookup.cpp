#include "data/lookup.hpp"

#include <fnmatch.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "core/folder.hpp"

namespace weft {
namespace {

// The default value of the result stands for absence. No file has a name that is too long, as a list of paths may be.
template <class Step>
auto look_up(const Path& path, const Step& step) -> decltype(step()) {
  try {
    return step();
  } catch (const IoError& error) {
    if (may_pass(error.code())) throw;
    if (error.code() == ENOENT || error.code() == ENOTDIR || error.code() == ENAMETOOLONG) return {};
    throw PathError("cannot read {}: {}. Check the path.", path.string(),
                    std::generic_category().message(error.code()));
  }
}

PathKind examine(const Path& path) {
  struct stat status{};
  if (::stat(path.c_str(), &status) != 0) fail_to("examine", path);
  if (S_ISDIR(status.st_mode)) return PathKind::folder;
  return S_ISREG(status.st_mode) ? PathKind::file : PathKind::other;
}

}  // namespace

bool is_present(const Path& path) {
  return look_up(path, [&] { return has_entry(path); });
}

PathKind kind_of(const Path& path) {
  return look_up(path, [&] { return retry_io([&] { return examine(path); }); });
}

std::vector<std::string> list_folder(const Path& folder) {
  return look_up(folder, [&] { return names_in(folder); });
}

// glob(3) would take a failed readdir or stat for the end of the matches.
std::vector<Path> expand_pattern(const Path& pattern) {
  std::vector<Path> matches{pattern.root_path()};
  for (const Path& part : pattern.relative_path()) {
    std::vector<Path> longer;
    for (const Path& start : matches) {
      if (part.native().find_first_of("*?[\\") == std::string::npos) {
        if (is_present(start / part)) longer.push_back(start / part);
        continue;
      }
      for (const std::string& name : list_folder(start.empty() ? "." : start)) {
        if (::fnmatch(part.c_str(), name.c_str(), FNM_PERIOD) == 0) longer.push_back(start / name);
      }
    }
    matches = std::move(longer);
  }
  std::sort(matches.begin(), matches.end());
  return matches;
}

}  // namespace weft
