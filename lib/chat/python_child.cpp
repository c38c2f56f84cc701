#include "chat/python_child.hpp"

#include <fcntl.h>
#include <fmt/ranges.h>
#include <linux/memfd.h>
#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <exception>
#include <thread>
#include <vector>

#include "core/activity.hpp"
#include "core/text.hpp"

namespace weft {
namespace {

// Each module's name and text, in the order of their imports.
constexpr std::array<std::string_view, 6> kModules{
    "chat_lines",
#include "chat_lines.py.inc"
    ,
    "chat_sandbox",
#include "chat_sandbox.py.inc"
    ,
    "renderer",
#include "renderer.py.inc"
};

// Python looks for modules in the working folder first. Its flag -I would also hide PYTHONPATH and `pip --user`.
constexpr const char* kLoader =
    "import sys\n"
    "if sys.version_info < (3, 9): sys.exit('it is older than Python 3.9')\n"
    "sys.path[:] = [folder for folder in sys.path if folder]\n"
    "import os\n"
    "sys.path[:] = [folder for folder in sys.path if os.path.realpath(folder) != os.path.realpath('.')]\n"
    "parts = sys.stdin.buffer.read().decode().split('\\f')\n"
    "for name, text in zip(parts[::2], parts[1::2]):\n"
    "    sys.modules[name] = type(sys)(name)\n"
    "    exec(compile(text, name + '.py', 'exec'), vars(sys.modules[name]))\n"
    "sys.modules['renderer'].main()";

constexpr int kChildsSocket = 3;

// Moved above the numbers that the child's descriptors get, so that none is overwritten before it is passed on.
int set_aside(int descriptor) {
  const int moved = descriptor < 0 ? -1 : ::fcntl(descriptor, F_DUPFD_CLOEXEC, kChildsSocket + 1);
  if (moved < 0) throw Error("cannot open a channel to Python: {}.", system_message());
  ::close(descriptor);
  return moved;
}

int file_in_memory() {
  return set_aside(static_cast<int>(::syscall(SYS_memfd_create, "weft-chat", MFD_CLOEXEC)));
}

// A virtual environment's Python often hides the system's, for which python3-jinja2 was installed.
std::vector<std::string> pythons() {
  const char* named = std::getenv("WEFT_PYTHON");
  if (named != nullptr && *named != '\0') return {named};
  std::vector<std::string> found;
  const char* folders = std::getenv("PATH");
  for (const std::string& folder : split(folders == nullptr ? "" : folders, ':')) {
    const Path python = Path(folder) / "python3";
    if (python.is_absolute() && ::access(python.c_str(), X_OK) == 0) found.push_back(python);
  }
  if (found.empty()) found.emplace_back("python3");
  return found;
}

// Unlike fork, posix_spawn copies no memory that MPI has registered, and any thread may call it. Returns an errno.
int spawn(pid_t& pid, std::string python, const std::array<int, kChildsSocket + 1>& descriptors) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (int to = 0; to <= kChildsSocket; ++to) posix_spawn_file_actions_adddup2(&actions, descriptors.at(to), to);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t signals;
  sigemptyset(&signals);
  posix_spawnattr_setsigmask(&attributes, &signals);
  sigaddset(&signals, SIGPROF);
  posix_spawnattr_setsigdefault(&attributes, &signals);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
  std::string flag = "-c";
  std::string loader = kLoader;
  const std::array<char*, 4> arguments{python.data(), flag.data(), loader.data(), nullptr};
  const int error = posix_spawnp(&pid, python.c_str(), &actions, &attributes, arguments.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  return error;
}

}  // namespace

PythonChild::PythonChild(double patience_seconds) : patience_seconds_(patience_seconds) {
  std::exception_ptr first_failure;
  for (const std::string& python : pythons()) {
    try {
      start(python);
      return;
    } catch (const InputError&) {
      if (!first_failure) first_failure = std::current_exception();
    }
  }
  std::rethrow_exception(first_failure);
}

void PythonChild::start(const std::string& python) {
  python_ = python;
  printed_ = Descriptor(file_in_memory());
  std::array ends{-1, -1};
  ::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data());
  socket_ = Descriptor(set_aside(ends[0]));
  Descriptor other_end(set_aside(ends[1]));
  const Descriptor program(file_in_memory());
  const std::string modules = fmt::to_string(fmt::join(kModules, "\f"));
  if (::pwrite(program.get(), modules.data(), modules.size(), 0) != std::ssize(modules))
    throw Error("cannot hand a program to Python: {}.", system_message());
  if (const int error = spawn(pid_, python_, {program.get(), printed_.get(), printed_.get(), other_end.get()})) {
    pid_ = 0;
    errno = error;
    throw InputError(
        "chat templates need Python with Jinja2, but {} cannot be run: {}. Install python3 and python3-jinja2, or "
        "name another Python in WEFT_PYTHON.",
        python_, system_message());
  }
  other_end = Descriptor();
  receive();
}

PythonChild::~PythonChild() {
  stop();
}

// Returns the status that waitpid gives.
int PythonChild::stop() {
  int status = 0;
  if (pid_ == 0) return status;
  ::kill(pid_, SIGKILL);
  while (::waitpid(pid_, &status, 0) < 0 && errno == EINTR) continue;
  pid_ = 0;
  return status;
}

void PythonChild::explain_end() {
  // Python closes the socket before it prints why.
  for (const Stopwatch watch; pid_ != 0 && watch.seconds() < 5;) {
    siginfo_t ended{};
    if (::waitid(P_PID, pid_, &ended, WEXITED | WNOHANG | WNOWAIT) != 0 || ended.si_pid != 0) break;
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  const int status = stop();
  if (WIFSIGNALED(status) && WTERMSIG(status) == SIGPROF)
    throw InputError("the chat template does not finish. Mend its loops, or give another with --chat-template.");
  std::string printed(1024, '\0');
  const off_t first = std::max<off_t>(::lseek(printed_.get(), 0, SEEK_END) - std::ssize(printed), 0);
  printed.resize(std::max<ssize_t>(::pread(printed_.get(), printed.data(), printed.size(), first), 0));
  std::string cause = split(trim(printed), '\n').back();
  if (WIFSIGNALED(status)) cause = fmt::format("it got signal {}", WTERMSIG(status));
  if (cause.empty()) cause = fmt::format("its exit code is {}", WEXITSTATUS(status));
  throw InputError("{}, which renders the chat template, has stopped: {}. WEFT_PYTHON can name another Python.",
                   python_, cause);
}

void PythonChild::wait_for(short event) {
  pollfd ready{socket_.get(), event, 0};
  for (const Stopwatch watch; ::poll(&ready, 1, 100) <= 0; activity::tick()) {
    if (watch.seconds() < patience_seconds_) continue;
    stop();
    throw InputError(
        "{}, which renders the chat template, gave no answer in {} s. WEFT_PYTHON can name another Python.", python_,
        patience_seconds_);
  }
  activity::tick();
}

void PythonChild::send(std::string line) {
  line += '\n';
  for (std::string_view rest = line; !rest.empty();) {
    wait_for(POLLOUT);
    const ssize_t sent = ::send(socket_.get(), rest.data(), rest.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
    if (sent < 0 && errno != EINTR && errno != EAGAIN) explain_end();
    if (sent > 0) rest.remove_prefix(sent);
  }
}

std::string PythonChild::receive() {
  size_t end = received_.find('\n');
  while (end == std::string::npos) {
    wait_for(POLLIN);
    std::array<char, 1 << 14> bytes{};
    const ssize_t count = ::recv(socket_.get(), bytes.data(), bytes.size(), MSG_DONTWAIT);
    if (count < 0 && (errno == EINTR || errno == EAGAIN)) continue;
    if (count <= 0) explain_end();
    received_.append(bytes.data(), count);
    end = received_.find('\n', received_.size() - count);
    if (std::ssize(received_) > limits::kJsonLineBytes) {
      stop();
      throw InputError("the chat template writes more than {} for one reply. Shorten the conversation.",
                       format_bytes(limits::kJsonLineBytes));
    }
  }
  std::string line = received_.substr(0, end);
  received_.erase(0, end + 1);
  return line;
}

}  // namespace weft
