#include "restart/leftovers.hpp"

#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <fstream>
#include <thread>

#include "core/activity.hpp"
#include "core/folder.hpp"
#include "health/script_state.hpp"

namespace weft {
namespace {

bool belongs_to(const std::string& script, const std::string& pid) {
  const std::string start = fmt::format("{}=", kScriptVariable);
  std::ifstream environment("/proc/" + pid + "/environ");
  for (std::string entry; std::getline(environment, entry, '\0');) {
    if (!entry.starts_with(start)) continue;
    try {
      return ScriptState::parse(entry.substr(start.size())).script == script;
    } catch (const InputError&) {
      return false;
    }
  }
  return false;
}

// A zombie holds nothing, unless some of its threads are still on their way out.
bool is_gone(const std::string& pid) {
  std::ifstream status("/proc/" + pid + "/status");
  bool is_zombie = false;
  for (std::string line; std::getline(status, line);) {
    is_zombie |= line.starts_with("State:\tZ");
    if (line.starts_with("Threads:")) return is_zombie && line == "Threads:\t1";
  }
  return true;
}

}  // namespace

bool end_leftovers(const std::string& script, double seconds) {
  std::vector<std::string> killed;
  for (const std::string& name : names_in("/proc")) {
    if (name.find_first_not_of("0123456789") != std::string::npos || std::stoi(name) == getpid()) continue;
    if (belongs_to(script, name) && ::kill(std::stoi(name), SIGKILL) == 0) killed.push_back(name);
  }
  for (const Stopwatch watch; !std::ranges::all_of(killed, is_gone);) {
    if (watch.seconds() > seconds) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  return true;
}

}  // namespace weft
