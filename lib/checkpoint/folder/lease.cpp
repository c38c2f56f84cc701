#include "checkpoint/folder/lease.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <array>
#include <cerrno>
#include <condition_variable>
#include <fstream>
#include <sstream>

#include "comm/world.hpp"
#include "core/folder.hpp"
#include "core/hash.hpp"
#include "core/log.hpp"
#include "core/text.hpp"

namespace weft {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using Descriptor = Handle<int, ::close>;

constexpr const char* kLeaseFile = "weft.lease";

// The first line of the file. The second is the pace.
struct Claim {
  explicit Claim(const std::string& text) {
    std::istringstream(text.substr(0, text.find('\n'))) >> host >> pid >> started >> space >> inode >> path >> script >>
        launch;
  }

  std::string host;
  int64_t pid = 0;
  std::string started;
  std::string space;
  std::string inode;  // these two of the folder
  std::string path;
  std::string script;  // these two if a job script started it
  int launch = 0;
};

std::string own_script;
int own_launch = 0;

std::string line_in_proc(const Path& path) {
  std::string line;
  std::getline(std::ifstream(path), line);
  return line;
}

// Tells a process from a later one with its id. Empty if it has ended.
std::string start_time(int64_t pid) {
  const std::string status = line_in_proc(fmt::format("/proc/{}/stat", pid));
  if (status.empty()) return "";
  const std::vector<std::string> fields = split(status.substr(status.rfind(')') + 2), ' ');
  return fields.size() > 19 && fields[0] != "Z" ? fields[19] : "";
}

// Where process ids mean the same.
std::string process_space() {
  std::error_code ignored;
  return line_in_proc("/proc/sys/kernel/random/boot_id") + fs::read_symlink("/proc/self/ns/pid", ignored).string();
}

bool is_alive(const Claim& claim) {
  return !claim.started.empty() && start_time(claim.pid) == claim.started;
}

// The folder's inode, and a hash of its real path.
std::pair<std::string, std::string> identity_of(const Path& folder) {
  return {std::to_string(stamp_of(folder).value_or(FileStamp{}).inode),
          fmt::format("{:x}", hash_bytes(real_path(folder).string()))};
}

// Either may differ for one folder, between hosts or after a move. Both differ only for a copy.
bool is_copied(const Claim& claim, const Path& folder) {
  const auto [inode, path] = identity_of(folder);
  return !claim.path.empty() && claim.inode != inode && claim.path != path;
}

// The file, opened afresh, which makes an NFS client ask the server. It uses no File, whose heartbeats would hide a
// stuck rank from the watchdog.
struct Look {
  Look(const Path& path, int mode) {
    const int opened = ::open(path.c_str(), mode | O_CLOEXEC);
    if (opened < 0 && errno == ENOENT) return;
    if (opened < 0) fail_to("read", path);
    file = Descriptor(opened);
    std::array<char, 4096> bytes{};
    struct stat status{};
    const ssize_t count = ::pread(opened, bytes.data(), bytes.size(), 0);
    if (count < 0 || ::fstat(opened, &status) != 0) fail_to("read", path);
    text.assign(bytes.data(), count);
    refreshed = status.st_mtim.tv_sec * 1'000'000'000 + status.st_mtim.tv_nsec;
  }

  bool is_absent() const { return !file; }

  Descriptor file;
  std::string text;
  int64_t refreshed = 0;
};

Look look_at(const Path& path) {
  return retry_io([&] { return Look(path, O_RDONLY); });
}

// The file as soon as it has been refreshed or removed, or nothing if neither happens in that time.
std::optional<Look> await_change(const Path& path, int64_t refreshed, double seconds) {
  for (const Stopwatch watch; watch.seconds() < seconds; std::this_thread::sleep_for(50ms)) {
    if (Look now = look_at(path); now.refreshed != refreshed) return now;
    activity::tick();
  }
  return std::nullopt;
}

}  // namespace

Lease::Lease(const Path& folder, std::chrono::milliseconds term)
    : folder_(folder),
      path_(folder / kLeaseFile),
      term_(term),
      process_(fmt::format("{} {} {} {} ", host_name(), getpid(), start_time(getpid()), process_space())) {
  renew();
  refresher_ = std::jthread([this](const std::stop_token& stop) {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any never;
    while (!never.wait_for(lock, stop, term_ / 15, [&] { return stop.stop_requested(); })) refresh();
  });
}

Lease::~Lease() {
  refresher_ = {};
  if (stays_) return;
  try {
    if (is_own(look_at(path_).text)) remove_file(path_);
  } catch (const IoError& error) {
    log::warn("{} The next job will see that the lease is free.", error.what());
  }
}

void Lease::succeed_earlier_launches(const std::string& script, int launch) {
  own_script = script;
  own_launch = launch;
}

Path Lease::draft() const {
  return folder_ / fmt::format(".weft-lease.{}.{}.tmp", host_name(), getpid());
}

void Lease::renew() {
  const std::lock_guard lock(claiming_);
  for (;;) {
    const Look look = look_at(path_);
    if (is_own(look.text)) return;
    if (look.is_absent()) {
      retry_io([&] { try_claim(); });
    } else {
      evict_if_dead(look.text);
    }
  }
}

// A link makes the claim appear whole. Without links it is created empty, and then a kill can cost one term.
void Lease::try_claim() const {
  const auto [inode, path_hash] = identity_of(folder_);
  const std::string starter = own_script.empty() ? "" : fmt::format(" {} {}", own_script, own_launch);
  const std::string line = fmt::format("{}{} {}{}\n", process_, inode, path_hash, starter);
  File(draft(), File::Mode::create).write_at(0, std::as_bytes(std::span(line)));
  const int failure = ::link(draft().c_str(), path_.c_str()) == 0 ? 0 : errno;
  ::unlink(draft().c_str());
  if (failure == 0 || failure == EEXIST) return refresh_path(folder_);
  if (failure == ENOENT) return;  // a rival that has just won has cleared the draft away
  if (may_pass(failure)) throw IoError("cannot create " + path_.string(), failure);
  const int created = ::open(path_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (created < 0 && errno == EEXIST) return;
  if (created < 0) fail_to("create", path_);
  const File file(path_, created);
  retry_io([&] { file.write_at(0, std::as_bytes(std::span(line))); });
}

void Lease::evict_if_dead(const std::string& text) const {
  const Claim claim(text);
  const auto in_use = [&] {
    return InputError("{} is in use by another job, process {} on {}. Stop that job, or choose another --save-dir.",
                      folder_.string(), claim.pid, claim.host);
  };
  if (is_copied(claim, folder_)) {
    log::info("{} was copied from another folder, so it does not hold this one", path_.string());
  } else if (claim.script == own_script && claim.launch < own_launch) {
    log::info("{} is taken over from the launch that failed", path_.string());
  } else if (claim.space == process_space()) {
    // A job that was killed a moment ago may still be on its way out.
    for (const Stopwatch watch; is_alive(claim); std::this_thread::sleep_for(50ms)) {
      if (watch.seconds() > 2) throw in_use();
      activity::tick();
    }
  } else {
    const int64_t refreshed = look_at(path_).refreshed;
    // By the file server's clock, which need not agree with this host's.
    const File scratch(draft(), File::Mode::create);
    const int64_t age = std::max<int64_t>(look_at(draft()).refreshed - refreshed, 0);
    remove_file(draft());
    const double left = std::chrono::duration<double>(term_ - std::chrono::nanoseconds(age)).count();
    if (left > 0)
      log::info("waiting up to {:.0f} s to see whether the job on {} still holds {}", left, claim.host, path_.string());
    if (const std::optional<Look> changed = await_change(path_, refreshed, left)) {
      if (changed->is_absent()) return;
      throw in_use();
    }
  }
  if (look_at(path_).text == text) remove_file(path_);
}

void Lease::set_pace(const Pace& pace) {
  const std::lock_guard lock(pace_mutex_);
  pace_ = pace;
}

// The claim is checked and the pace written on one descriptor, so a rival's file is never written to.
void Lease::refresh() {
  const std::lock_guard lock(claiming_);
  const Pace pace = [&] {
    const std::lock_guard pace_lock(pace_mutex_);
    return pace_;
  }();
  try {
    const Look look(path_, O_RDWR);
    if (look.is_absent()) return try_claim();
    if (!is_own(look.text)) return;
    const std::string line =
        fmt::format("{:<20} {:<14.7g} {:<14.7g}\n", pace.updates, pace.tokens_per_second, pace.seconds_left);
    const auto offset = static_cast<off_t>(look.text.find('\n') + 1);
    if (::pwrite(look.file.get(), line.data(), line.size(), offset) < 0) ::futimens(look.file.get(), nullptr);
  } catch (const IoError&) {
    return;  // the next refresh is the retry, and a save renews the lease for itself
  }
}

std::optional<Lease::Holder> Lease::live_holder(const Path& folder) {
  constexpr double kSeveralRefreshes = 7;
  std::optional<Look> look = look_at(folder / kLeaseFile);
  const Claim claim(look->text);
  if (look->is_absent() || is_copied(claim, folder)) return std::nullopt;
  if (claim.space != process_space()) {
    look = await_change(folder / kLeaseFile, look->refreshed, kSeveralRefreshes);
    if (!look || look->is_absent()) return std::nullopt;
  } else if (!is_alive(claim)) {
    return std::nullopt;
  }
  Pace pace;
  std::istringstream line(look->text.substr(look->text.find('\n') + 1));
  if (!(line >> pace.updates >> pace.tokens_per_second >> pace.seconds_left)) pace = {};
  return Holder{claim.host, claim.pid, pace};
}

}  // namespace weft
