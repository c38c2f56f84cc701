#include "checkpoint/lease.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <array>
#include <cerrno>
#include <condition_variable>
#include <fstream>
#include <mutex>
#include <optional>

#include "comm/world.hpp"
#include "core/activity.hpp"
#include "core/log.hpp"
#include "core/text.hpp"

namespace weft {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

// Opened afresh each time, which makes an NFS client ask the server.
std::string first_line(const Path& path) {
  std::array<char, 4096> line{};
  std::ifstream(path).getline(line.data(), line.size());
  return line.data();
}

// Tells a process from a later one with its id. Empty if it has ended.
std::string start_time(const std::string& pid) {
  if (pid.find_first_not_of("0123456789") != std::string::npos) return "";
  const std::string status = first_line("/proc/" + pid + "/stat");
  if (status.empty()) return "";
  const std::vector<std::string> fields = split(status.substr(status.rfind(')') + 2), ' ');
  return fields.size() > 19 && fields[0] != "Z" ? fields[19] : "";
}

// Where process ids mean the same.
std::string process_space() {
  std::error_code ignored;
  return first_line("/proc/sys/kernel/random/boot_id") + fs::read_symlink("/proc/self/ns/pid", ignored).string();
}

std::optional<fs::file_time_type> last_refresh(const Path& path) {
  first_line(path);
  std::error_code gone;
  const fs::file_time_type time = fs::last_write_time(path, gone);
  return gone ? std::nullopt : std::optional(time);
}

// By the file server's clock, which need not agree with this host's.
fs::file_time_type file_system_time(const Path& scratch) {
  {
    const File created(scratch, File::Mode::create);
  }
  const fs::file_time_type now = fs::last_write_time(scratch);
  fs::remove(scratch);
  return now;
}

}  // namespace

Lease::Lease(const Path& folder, std::chrono::milliseconds term) : path_(folder / "weft.lease"), term_(term) {
  const std::string pid = std::to_string(getpid());
  claim_ = join({host_name(), pid, start_time(pid), process_space()}, " ");
  while (!try_claim()) evict_if_dead();
  refresher_ = std::jthread([this](const std::stop_token& stop) {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any never;
    while (!never.wait_for(lock, stop, term_ / 15, [&] { return stop.stop_requested(); })) {
      if (held()) utimensat(AT_FDCWD, path_.c_str(), nullptr, 0);
    }
  });
}

Lease::~Lease() {
  refresher_ = {};
  if (held()) ::unlink(path_.c_str());
}

bool Lease::held() const {
  return first_line(path_) == claim_;
}

void Lease::check_held() const {
  if (held()) return;
  throw Error("this job no longer holds {}, so it saves nothing there. Another job may have taken the folder.",
              path_.string());
}

// A link makes the claim appear whole. Without links it is created empty, and then a kill can cost one term.
bool Lease::try_claim() const {
  const std::string line = claim_ + "\n";
  const Path draft = fmt::format("{}.{}.{}.tmp", path_.string(), host_name(), getpid());
  File(draft, File::Mode::create).write_at(0, std::as_bytes(std::span(line)));
  const int failure = ::link(draft.c_str(), path_.c_str()) == 0 ? 0 : errno;
  ::unlink(draft.c_str());
  if (failure == 0 || failure == EEXIST) return failure == 0;
  const int created = ::open(path_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (created < 0 && errno == EEXIST) return false;
  if (created >= 0) ::close(created);
  File(path_, File::Mode::update).write_at(0, std::as_bytes(std::span(line)));
  return true;
}

void Lease::evict_if_dead() const {
  const std::string claim = first_line(path_);
  std::vector<std::string> holder = split(claim, ' ');
  holder.resize(4);
  const auto in_use = [&] {
    return InputError("{} is in use by another job, process {} on {}. Stop that job, or choose another --save-dir.",
                      path_.parent_path().string(), holder[1], holder[0]);
  };
  if (holder[3] == process_space()) {
    // A job that was killed a moment ago may still be on its way out.
    for (const Stopwatch watch; !holder[2].empty() && start_time(holder[1]) == holder[2];
         std::this_thread::sleep_for(50ms)) {
      if (watch.seconds() > 2) throw in_use();
      activity::tick();
    }
  } else if (const auto refreshed = last_refresh(path_)) {
    const auto age = file_system_time(fmt::format("{}.{}.{}.tmp", path_.string(), host_name(), getpid())) - *refreshed;
    const double left = std::chrono::duration<double>(term_ - std::max(age, decltype(age)::zero())).count();
    if (left > 0)
      log::info("waiting up to {:.0f} s to see whether the job on {} still holds {}", left, holder[0], path_.string());
    for (const Stopwatch watch; watch.seconds() < left; std::this_thread::sleep_for(50ms)) {
      const auto now = last_refresh(path_);
      if (!now) return;
      if (now != refreshed) throw in_use();
      activity::tick();
    }
  }
  if (first_line(path_) == claim && ::unlink(path_.c_str()) != 0 && errno != ENOENT) {
    throw InputError("cannot remove the stale {}: {}. Remove it by hand.", path_.string(), system_message());
  }
}

}  // namespace weft
