// The module replaces the C library's file functions, so its own I/O goes straight to the kernel.

#include "injector.hpp"

#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <climits>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <map>
#include <mutex>
#include <optional>
#include <sstream>
#include <string>

namespace weft::test {
namespace {

std::string take_variable(const char* name) {
  const char* value = std::getenv(name);
  std::string text = value != nullptr ? value : "";
  unsetenv(name);
  return text;
}

std::string path_of(int descriptor) {
  const std::string link = descriptor == AT_FDCWD ? "/proc/self/cwd" : "/proc/self/fd/" + std::to_string(descriptor);
  std::array<char, PATH_MAX> path{};
  syscall(SYS_readlinkat, AT_FDCWD, link.c_str(), path.data(), path.size() - 1);
  return path.data();
}

class Injector {
 public:
  Injector() {
    std::string file;
    std::string number;
    std::istringstream(take_variable("WEFT_FAULT")) >> kind_ >> file >> number >> error_ >> span_;
    call_ = kind_ + " " + file + " " + number;
  }

  bool has_folder() const { return !folder_.empty(); }

  // Its name within the folder, or nothing if it lies outside.
  std::optional<std::string> name_of(Target target) const {
    std::filesystem::path path = target.path != nullptr ? target.path : "";
    if (!path.is_absolute()) path = path_of(target.descriptor) / path;
    std::string name = (path / "").lexically_normal();
    if (!name.starts_with(folder_ + "/")) return std::nullopt;
    name = name.substr(folder_.size() + 1);
    if (name.empty()) return ".";
    name.resize(std::min(name.size() - 1, name.find(" (deleted)")));
    return name.ends_with(".tmp") ? std::filesystem::path(name).replace_filename("*.tmp").string() : name;
  }

  int count(const std::string& kind, const std::string& name) {
    const std::scoped_lock lock(mutex_);
    std::string call = kind + " " + name;
    call += " " + std::to_string(++counts_[call]);
    if (span_.empty() || call == call_) record(call + "\n");
    if (call != call_) return has_fired_ && (span_ == "all" || (span_ == "kind" && kind == kind_)) ? error_ : 0;
    if (span_ == "kill") raise(SIGKILL);
    has_fired_ = true;
    return error_;
  }

 private:
  void record(const std::string& line) const {
    const long file = syscall(SYS_openat, AT_FDCWD, record_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    syscall(SYS_write, file, line.data(), line.size());
    syscall(SYS_close, file);
  }

  const std::string folder_ = take_variable("WEFT_FAULT_FOLDER");
  const std::string record_ = take_variable("WEFT_FAULT_RECORD");
  std::string kind_;
  std::string call_;
  std::string span_;
  int error_ = 0;

  std::mutex mutex_;
  std::map<std::string, int> counts_;
  bool has_fired_ = false;
};

// Null while other libraries start. It is never destroyed, since files are still closed while the process exits.
Injector* injector = nullptr;

[[gnu::constructor]] void start() {
  auto* made = new Injector;
  if (made->has_folder()) injector = made;
}

std::optional<std::string> watched_name(Target target) {
  if (injector == nullptr) return std::nullopt;
  const int before = errno;
  std::optional<std::string> name = injector->name_of(target);
  errno = before;
  return name;
}

}  // namespace

int error_for(const char* kind, Target target) {
  const std::optional<std::string> name = watched_name(target);
  return name ? injector->count(kind, *name) : 0;
}

bool is_watched(Target target) {
  return watched_name(target).has_value();
}

}  // namespace weft::test
