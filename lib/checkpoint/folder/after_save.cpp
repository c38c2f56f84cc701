#include "checkpoint/folder/after_save.hpp"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdlib>
#include <thread>

#include "comm/world.hpp"
#include "core/activity.hpp"
#include "core/folder.hpp"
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
  constexpr std::array prefixes{"OMPI_", "PMI", "HYDI_", "MPI_LOCAL", "SLURM_STEP_"};
  std::vector<char*> variables;
  for (char** variable = environ; *variable != nullptr; ++variable) {
    const std::string_view text = *variable;
    if (std::ranges::none_of(prefixes, [&](const char* prefix) { return text.starts_with(prefix); }))
      variables.push_back(*variable);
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
  std::signal(SIGHUP, SIG_IGN);
  dup2(::open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
  execvpe(arguments[0], arguments, environment);
  _exit(127);
}

}  // namespace

AfterSave::AfterSave(std::string program, Path folder) : program_(std::move(program)), folder_(std::move(folder)) {
  if (!program_.empty() && !can_run(program_)) {
    throw InputError(
        "--after-save {}: there is no such program. It is run with no shell, so put a command that has "
        "arguments in an executable script.",
        program_);
  }
  if (stamp_of(folder_ / kPendingFile)) recorded_ = read_file(folder_ / kPendingFile);
  for (const std::string& line : split(recorded_, '\n')) {
    const std::string name(trim(line));
    if (!limits::is_plain_name(name) || std::ranges::count(entries_, name, &Entry::name) > 0) continue;
    if (stamp_of(folder_ / name)) entries_.push_back({name});
  }
  if (program_.empty() && !entries_.empty()) {
    log::warn(
        "{} lists {} that --after-save has not succeeded on. They stay until it has, or until you delete the list.",
        (folder_ / kPendingFile).string(), count_of(std::ssize(entries_), "checkpoint"));
  }
}

std::set<std::string> AfterSave::pending() {
  collect();
  std::set<std::string> names;
  for (const Entry& entry : entries_) names.insert(entry.name);
  return names;
}

bool AfterSave::is_behind_on(const std::string& name) const {
  return !program_.empty() && (name.empty() ? !entries_.empty() : std::ranges::count(entries_, name, &Entry::name) > 0);
}

void AfterSave::will_move(const std::string& from, const std::string& to) {
  const auto old = std::ranges::find(entries_, from, &Entry::name);
  if (old != entries_.end() && std::ranges::count(entries_, to, &Entry::name) == 0) entries_.insert(old, {to});
}

void AfterSave::will_add(const std::string& name) {
  if (program_.empty()) return;
  if (child_ != 0) {
    log::alert(fmt::format("--after-save {} on {} is still busy, so {} must wait", program_, host_name(), name));
  }
  has_gone(name);
  entries_.push_back({name});
}

void AfterSave::has_added(const std::vector<std::string>& names) {
  for (const std::string& name : std::span(names).subspan(program_.empty() ? 0 : 1)) has_gone(name);
}

void AfterSave::has_gone(const std::string& name) {
  std::erase_if(entries_, [&](const Entry& entry) { return entry.name == name; });
  if (running_ == name) running_.clear();
}

void AfterSave::record() {
  std::string text;
  for (const Entry& entry : entries_) text += entry.name + '\n';
  if (text == recorded_) return;
  if (text.empty()) {
    remove_file(folder_ / kPendingFile);
  } else {
    write_durably(folder_ / kPendingFile, text);
  }
  recorded_ = text;
}

void AfterSave::start(const std::string& name) {
  running_ = name;
  std::string argument = (folder_ / name).string();
  if (argument.starts_with('-')) argument.insert(0, "./");
  const std::array<char*, 3> arguments{program_.data(), argument.data(), nullptr};
  child_ = spawn(arguments.data(), child_environment().data());
  if (child_ < 0) note_end(W_EXITCODE(127, 0));
}

void AfterSave::collect() {
  int status = W_EXITCODE(127, 0);  // which stays if the child cannot be asked
  if (child_ != 0 && waitpid(child_, &status, WNOHANG) != 0) note_end(status);
}

void AfterSave::note_end(int status) {
  child_ = 0;
  const auto entry = std::ranges::find(entries_, std::exchange(running_, ""), &Entry::name);
  if (entry == entries_.end()) return;
  const Path file = folder_ / entry->name;
  try {
    // A program may move its file away, and so may a user.
    if (status == 0 || !stamp_of(file)) {
      if (status == 0 && entry->state == Entry::State::waiting) retry_failed();
      entries_.erase(entry);
      return record();
    }
  } catch (const IoError& error) {
    log::alert(fmt::format("{} The next launch may give {} to --after-save again.", error.what(), file.string()));
    if (status == 0 || std::ranges::count(entries_, file.filename().string(), &Entry::name) == 0) return;
  }
  const std::string what = WIFSIGNALED(status) ? fmt::format("was killed by signal {}", WTERMSIG(status))
                                               : fmt::format("failed with exit code {}", WEXITSTATUS(status));
  log::alert(fmt::format("--after-save {} on {} {}. {} is whole, and stays until the program has succeeded on it.",
                         program_, host_name(), what, file.string()));
  entry->state = Entry::State::failed;
}

void AfterSave::retry_failed() {
  for (Entry& entry : entries_) {
    if (entry.state == Entry::State::failed) entry.state = Entry::State::retrying;
  }
}

void AfterSave::poll() {
  if (program_.empty()) return;
  collect();
  for (size_t i = 0; child_ == 0 && i < entries_.size(); ++i) {
    if (entries_[i].state != Entry::State::failed) start(entries_[i].name);
  }
}

bool AfterSave::finish() {
  if (program_.empty()) return true;
  for (int round = 0; round < 2; ++round) {
    if (round > 0) retry_failed();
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
  }
  return entries_.empty();
}

}  // namespace weft
