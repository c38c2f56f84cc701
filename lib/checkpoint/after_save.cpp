#include "checkpoint/after_save.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>

#include <array>
#include <cerrno>
#include <cstdlib>
#include <thread>

#include "comm/world.hpp"
#include "core/activity.hpp"
#include "core/log.hpp"
#include "core/text.hpp"

namespace weft {
namespace {

bool can_run(const std::string& program) {
  const auto executable = [](const Path& path) {
    return ::access(path.c_str(), X_OK) == 0 && !std::filesystem::is_directory(path);
  };
  if (program.find('/') != std::string::npos) return executable(program);
  const char* search_path = std::getenv("PATH");
  return std::ranges::any_of(split(search_path != nullptr ? search_path : "/usr/bin:/bin", ':'),
                             [&](const std::string& folder) { return executable(Path(folder) / program); });
}

// Without the launcher's variables, with which an MPI program would take itself for this rank.
std::vector<char*> child_environment() {
  std::vector<char*> variables;
  for (char** variable = environ; *variable != nullptr; ++variable) {
    const std::string_view text = *variable;
    if (!text.starts_with("OMPI_") && !text.starts_with("PMI")) variables.push_back(*variable);
  }
  variables.push_back(nullptr);
  return variables;
}

}  // namespace

AfterSave::AfterSave(std::string program) : program_(std::move(program)) {
  if (program_.empty() || can_run(program_)) return;
  throw InputError(
      "--after-save {}: there is no such program. It is run with no shell, so put a command that has "
      "arguments in an executable script.",
      program_);
}

void AfterSave::start(const Path& checkpoint) {
  if (program_.empty()) return;
  finish();
  checkpoint_ = checkpoint;
  std::string argument = checkpoint.string().starts_with('-') ? "./" + checkpoint.string() : checkpoint.string();
  const std::array<char*, 3> arguments{program_.data(), argument.data(), nullptr};
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  // In a process group of its own, it does not get the signals that ask the job to save and stop.
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
  errno = posix_spawnp(&child_, program_.c_str(), &actions, &attributes, arguments.data(), child_environment().data());
  succeeded_ = errno == 0;
  if (!succeeded_) report_failure("could not start: " + system_message());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
}

void AfterSave::report_failure(const std::string& what) {
  child_ = 0;
  succeeded_ = false;
  log::alert(
      fmt::format("--after-save {} on {} {}. {} is whole, but may not have been copied. No old checkpoint is "
                  "removed until the program succeeds.",
                  program_, host_name(), what, checkpoint_.string()));
}

void AfterSave::poll() {
  int status = 0;
  if (child_ == 0 || waitpid(child_, &status, WNOHANG) == 0) return;
  child_ = 0;
  if (WIFSIGNALED(status)) {
    report_failure(fmt::format("was killed by signal {}", WTERMSIG(status)));
  } else if (WEXITSTATUS(status) != 0) {
    report_failure(fmt::format("failed with exit code {}", WEXITSTATUS(status)));
  }
}

bool AfterSave::finish() {
  Stopwatch quiet;
  for (poll(); child_ != 0; poll()) {
    if (quiet.seconds() > 60) {
      log::alert(
          fmt::format("the job is waiting for --after-save {}, process {} on {}", program_, child_, host_name()));
      quiet = {};
    }
    activity::tick();
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  return succeeded_;
}

}  // namespace weft
