#include "core/log.hpp"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <filesystem>
#include <mutex>
#include <string>

#include "core/error.hpp"
#include "core/log_file.hpp"

namespace weft::log {
namespace {

struct Console {
  std::mutex mutex;
  std::FILE* stream = stdout;
  std::FILE* copy = nullptr;  // open until the process ends
  bool enabled = true;
  bool status_shown = false;

  static void put(std::FILE* to, std::string_view text) {
    std::fwrite(text.data(), 1, text.size(), to);
    std::fflush(to);
  }
  void put_line(std::FILE* to, std::string_view line) {
    clear_status();
    put(to, line);
    if (copy != nullptr) put(copy, line);
  }
  void clear_status() {
    if (std::exchange(status_shown, false)) put(stream, "\r\033[K");
  }
};

Console& console() {
  static Console instance;
  return instance;
}

std::string timestamp() {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);
  std::array<char, 32> text{};
  return {text.data(), std::strftime(text.data(), text.size(), "%Y-%m-%d %H:%M:%S", &local)};
}

// The width of the terminal that shows `stream`, or 0 if none does. mpirun gives every rank a pseudo-terminal even
// when its own output goes to a file, so there it is mpirun's stream that counts.
size_t terminal_width(std::FILE* stream) {
  const pid_t owner = std::getenv("OMPI_COMM_WORLD_SIZE") != nullptr ? getppid() : getpid();
  const std::string link = fmt::format("/proc/{}/fd/{}", owner, fileno(stream));
  std::error_code ignored;
  if (!std::filesystem::is_character_file(link, ignored)) return 0;
  const int terminal = ::open(link.c_str(), O_WRONLY | O_NOCTTY | O_NONBLOCK | O_CLOEXEC);
  if (terminal < 0) return isatty(fileno(stream)) != 0 ? 80 : 0;
  winsize size{};
  const bool is_tty = ioctl(terminal, TIOCGWINSZ, &size) == 0;
  ::close(terminal);
  return is_tty ? (size.ws_col > 0 ? size.ws_col : 80) : 0;
}

}  // namespace

void set_enabled(bool enabled) {
  const std::lock_guard lock(console().mutex);
  console().enabled = enabled;
}

void use_standard_error() {
  const std::lock_guard lock(console().mutex);
  console().stream = stderr;
}

void copy_to_file(const Path& path) {
  std::error_code ignored;
  std::filesystem::create_directories(path.parent_path(), ignored);
  std::FILE* file = std::fopen(path.c_str(), "ae");
  if (file == nullptr)
    throw InputError("--log-file {}: {}. Choose a path that you can write to.", path.string(), system_message());
  const std::lock_guard lock(console().mutex);
  console().copy = file;
}

bool is_terminal() {
  const std::lock_guard lock(console().mutex);
  return terminal_width(console().stream) > 0;
}

void write(std::string_view level, std::string_view tag, std::string_view text) {
  Console& out = console();
  const std::lock_guard lock(out.mutex);
  if (!out.enabled) return;
  out.put_line(out.stream, fmt::format("{} | {} | {} | {}\n", timestamp(), level, tag, text));
}

void status(std::string_view text) {
  Console& out = console();
  const std::lock_guard lock(out.mutex);
  if (!out.enabled) return;
  if (text.empty()) return out.clear_status();
  const size_t width = terminal_width(out.stream);
  if (width == 0) return;
  Console::put(out.stream, fmt::format("\r{}\033[K", text.substr(0, width - 1)));
  out.status_shown = true;
}

void alert(std::string_view text) {
  Console& out = console();
  const std::lock_guard lock(out.mutex);
  out.put_line(stderr, fmt::format("weft: {}\n", text));
}

}  // namespace weft::log
