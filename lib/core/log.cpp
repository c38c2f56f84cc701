#include "core/log.hpp"

#include <sys/ioctl.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <ctime>
#include <mutex>
#include <string>

namespace weft::log {
namespace {

struct Console {
  std::mutex mutex;
  std::FILE* stream = stdout;
  bool enabled = true;
  bool status_shown = false;

  static void put(std::FILE* to, std::string_view text) {
    std::fwrite(text.data(), 1, text.size(), to);
    std::fflush(to);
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

// mpirun's pseudo-terminal reports no width.
size_t terminal_width(std::FILE* stream) {
  winsize size{};
  return ioctl(fileno(stream), TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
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

bool is_terminal() {
  const std::lock_guard lock(console().mutex);
  return isatty(fileno(console().stream)) != 0;
}

void write(std::string_view level, std::string_view tag, std::string_view text) {
  Console& out = console();
  const std::lock_guard lock(out.mutex);
  if (!out.enabled) return;
  out.clear_status();
  Console::put(out.stream, fmt::format("{} | {} | {} | {}\n", timestamp(), level, tag, text));
}

void status(std::string_view text) {
  if (!is_terminal()) return;
  Console& out = console();
  const std::lock_guard lock(out.mutex);
  if (!out.enabled) return;
  if (text.empty()) return out.clear_status();
  Console::put(out.stream, fmt::format("\r{}\033[K", text.substr(0, terminal_width(out.stream) - 1)));
  out.status_shown = true;
}

void alert(std::string_view text) {
  Console& out = console();
  const std::lock_guard lock(out.mutex);
  out.clear_status();
  Console::put(stderr, fmt::format("weft: {}\n", text));
}

}  // namespace weft::log
