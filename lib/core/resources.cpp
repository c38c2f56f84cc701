#include "core/resources.hpp"

#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <limits>
#include <string>
#include <vector>

#include "core/error.hpp"
#include "core/text.hpp"

namespace weft {
namespace {

// This process's control groups for `controller` and their ancestors, in version 1 or 2. Any of them may set a limit.
std::vector<std::filesystem::path> control_groups(const std::string& controller,
                                                  const std::filesystem::path& root = "/") {
  std::vector<std::filesystem::path> folders;
  std::ifstream list(root / "proc/self/cgroup");
  for (std::string line; std::getline(list, line);) {
    const std::vector<std::string> fields = split(line, ':');
    if (fields.size() < 3) continue;
    if (!fields[1].empty() && std::ranges::count(split(fields[1], ','), controller) == 0) continue;
    folders.emplace_back(root / "sys/fs/cgroup" / (fields[1].empty() ? "" : controller));
    for (const auto& part : std::filesystem::path(fields[2]).relative_path()) folders.push_back(folders.back() / part);
  }
  return folders;
}

std::int64_t status_bytes(const std::string& key, const char* file = "/proc/self/status") {
  std::ifstream status(file);
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with(key)) return std::stoll(line.substr(key.size())) * 1024;
  }
  return 0;
}

}  // namespace

double cpu_quota() {
  double cores = std::numeric_limits<double>::infinity();
  for (const auto& folder : control_groups("cpu")) {
    double quota = 0;
    double period = 0;
    const bool limited =
        std::ifstream(folder / "cpu.max") >> quota >> period ||
        (std::ifstream(folder / "cpu.cfs_quota_us") >> quota && std::ifstream(folder / "cpu.cfs_period_us") >> period);
    if (limited && quota > 0 && period > 0) cores = std::min(cores, quota / period);
  }
  return cores;
}

std::int64_t memory_limit(const std::string& root) {
  std::int64_t bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  for (const auto& folder : control_groups("memory", root)) {
    for (const char* name : {"memory.max", "memory.limit_in_bytes"}) {
      if (std::int64_t limit = 0; std::ifstream(folder / name) >> limit) bytes = std::min(bytes, limit);
    }
  }
  return bytes;
}

std::int64_t available_bytes() {
  const std::int64_t bytes = status_bytes("MemAvailable:", "/proc/meminfo");
  return bytes > 0 ? bytes : memory_limit();
}

void make_room_for_open_file() {
  rlimit limit{};
  const int lowest_free = ::open("/", O_PATH | O_CLOEXEC);
  if (lowest_free < 0) return;  // the caller's own attempt will say why
  ::close(lowest_free);
  const auto used = static_cast<rlim_t>(lowest_free);
  if (::getrlimit(RLIMIT_NOFILE, &limit) != 0 || used < limit.rlim_cur / 4) return;
  limit.rlim_cur = limit.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &limit);
  if (used < limit.rlim_max - limit.rlim_max / 4) return;
  throw InputError(
      "the data has too many files to keep open, since `ulimit -Hn` is {}. Raise that, or merge corpora or shards.",
      limit.rlim_max);
}

std::int64_t resident_bytes() {
  return status_bytes("VmRSS:");
}
std::int64_t peak_resident_bytes() {
  return status_bytes("VmHWM:");
}

}  // namespace weft
