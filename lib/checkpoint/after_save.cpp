#include "checkpoint/after_save.hpp"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <fstream>
#include <thread>

#include "comm/world.hpp"
#include "core/activity.hpp"
#include "core/log.hpp"
#include "core/text.hpp"

namespace weft {
namespace {

constexpr const char* kPendingFile = "after-save.pending";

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

// The child ends with the job, but ignores the signals that only ask the job to save and stop. posix_spawn can arrange
// neither, and fork would copy the page tables of the whole model.
pid_t spawn(char* const* arguments, char* const* environment) {
  const pid_t child = vfork();  // NOLINT(bugprone-unsafe-functions): the child only sets itself up and execs
  if (child != 0) return child;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  std::signal(SIGUSR1, SIG_IGN);
  std::signal(SIGINT, SIG_IGN);
  dup2(::open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
  execvpe(arguments[0], arguments, environment);
  _exit(127);
}

}  // namespace

AfterSave::AfterSave(std::string program, Path folder) : program_(std::move(program)), folder_(std::move(folder)) {
  if (program_.empty()) return;
  if (!can_run(program_)) {
    throw InputError(
        "--after-save {}: there is no such program. It is run with no shell, so put a command that has "
        "arguments in an executable script.",
        program_);
  }
  std::ifstream pending(folder_ / kPendingFile);
  for (std::string name; std::getline(pending, name);) {
    if (name.find('/') == std::string::npos && std::filesystem::is_regular_file(folder_ / name)) queue_.push_back(name);
  }
}

void AfterSave::record_pending() const {
  std::error_code ignored;
  if (queue_.empty() && failed_.empty()) {
    std::filesystem::remove(folder_ / kPendingFile, ignored);
    return;
  }
  std::ofstream pending(folder_ / kPendingFile);
  for (const std::string& name : failed_) pending << name << '\n';
  for (const std::string& name : queue_) pending << name << '\n';
}

void AfterSave::add(const std::string& name) {
  if (program_.empty()) return;
  poll();
  if (child_ != 0) {
    log::alert(fmt::format("--after-save {} on {} is still busy with {}, so {} must wait", program_, host_name(),
                           queue_.front(), name));
  }
  if (queue_.size() < 2 || queue_.back() != name) queue_.push_back(name);
  record_pending();
  poll();
}

void AfterSave::start() {
  std::string argument = (folder_ / queue_.front()).string();
  if (argument.starts_with('-')) argument.insert(0, "./");
  const std::array<char*, 3> arguments{program_.data(), argument.data(), nullptr};
  child_ = spawn(arguments.data(), child_environment().data());
  if (child_ < 0) note_end(W_EXITCODE(127, 0));
}

void AfterSave::note_end(int status) {
  child_ = 0;
  if (status == 0) {
    failed_.clear();
  } else {
    const std::string what = WIFSIGNALED(status) ? fmt::format("was killed by signal {}", WTERMSIG(status))
                                                 : fmt::format("failed with exit code {}", WEXITSTATUS(status));
    log::alert(
        fmt::format("--after-save {} on {} {}. {} is whole, but may not have been copied. No old checkpoint is "
                    "removed until the program succeeds.",
                    program_, host_name(), what, (folder_ / queue_.front()).string()));
    failed_.push_back(queue_.front());
  }
  queue_.pop_front();
  record_pending();
}

bool AfterSave::poll() {
  if (int status = 0; child_ != 0 && waitpid(child_, &status, WNOHANG) != 0) note_end(status);
  if (child_ == 0 && !queue_.empty()) start();
  return queue_.empty() && failed_.empty();
}

bool AfterSave::finish() {
  for (Stopwatch quiet; !poll() && !queue_.empty(); std::this_thread::sleep_for(std::chrono::milliseconds(5))) {
    if (quiet.seconds() > 60) {
      log::alert(
          fmt::format("the job is waiting for --after-save {}, process {} on {}", program_, child_, host_name()));
      quiet = {};
    }
    activity::tick();
  }
  return failed_.empty();
}

}  // namespace weft
