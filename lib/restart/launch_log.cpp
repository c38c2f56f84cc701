#include "restart/launch_log.hpp"

#include <algorithm>
#include <regex>

#include "health/recorder.hpp"

namespace weft {
namespace {

// A log may have millions of lines, so only what follows a fixed text is matched.
class Pattern {
 public:
  Pattern(std::string start, const char* rest) : start_(std::move(start)), rest_(rest) {}

  bool matches(const std::string& line) { return matches_at(line, line.rfind(start_)); }
  bool begins(const std::string& line) { return line.starts_with(start_) && matches_at(line, 0); }

  std::string text(int group) const { return groups_[group]; }
  int number(int group) const { return std::stoi(text(group)); }
  int64_t update(int group) const { return std::stoll(text(group)); }

 private:
  bool matches_at(const std::string& line, size_t at) {
    constexpr size_t kLongest = 600;
    if (at == std::string::npos) return false;
    text_ = line.substr(at + start_.size(), kLongest);
    return std::regex_search(text_, groups_, rest_, std::regex_constants::match_continuous);
  }

  std::string start_;
  std::regex rest_;
  std::string text_;
  std::smatch groups_;
};

std::string logged(const char* text) {
  return fmt::format("| INFO | weft | {} ", text);
}

// Weft's own lines may quote paths and data, so only their beginning counts. This cuts off the time, and returns false
// for another line.
bool trim_if_logged(std::string& line) {
  const size_t at = std::min(line.find("| INFO | "), line.find("| WARNING | "));
  if (at != std::string::npos) line.erase(0, at);
  return at != std::string::npos;
}

Incident death_of(std::optional<int> rank, const std::string& host, const std::string& how) {
  if (!rank) return {.hosts = {host}, .cause = fmt::format("a rank on {} has died.", host)};
  return {.ranks = {*rank}, .hosts = {host}, .cause = fmt::format("rank {} ({}) has died{}.", *rank, host, how)};
}

}  // namespace

LaunchLog LaunchLog::read(std::istream& lines) {
  Pattern launch(logged(kLaunchBegins), R"(\d+, on (\d{1,9}) rank)");
  Pattern threads(logged("--reproducible: threads per rank are fixed at"), R"((\d{1,9}))");
  Pattern trains(logged(kTrainingBegins), R"((\d{1,18}))");
  Pattern saved(logged("saved"), "");
  Pattern saved_update(" (update ", R"((\d{1,18}), )");
  Pattern in_order(logged(kEndsInOrder), R"((\d{1,3}))");
  Pattern answer(kAnswerMark, R"((\S+) (\S+))");
  Pattern open_mpi("noticed that process rank ",
                   R"((\d{1,9}) with PID \d+ on node (\S+) exited(?: on (signal .*)\.)?)");
  Pattern hydra("=   PID ", R"(\d+ RUNNING AT (\S+))");
  Pattern srun("srun: error: ", R"((\S+): tasks? (\d{1,9})\S*: (?!Exited|Terminated)(.+))");

  LaunchLog log;
  for (std::string line; std::getline(lines, line);) {
    // After a rank's own report, srun and Hydra list the ranks that they have killed themselves.
    const bool is_first_word = log.reports.empty() && !log.death;
    if (trim_if_logged(line)) {
      if (launch.begins(line)) log.ranks = launch.number(1);
      if (threads.begins(line)) log.threads = std::min<int>(threads.number(1), limits::kThreads);
      if (trains.begins(line)) log.saved_update = trains.update(1);
      if (saved.begins(line) && saved_update.matches(line)) log.saved_update = saved_update.update(1);
      if (in_order.begins(line)) log.orderly_exit_code = in_order.number(1);
    } else if (const size_t at = line.find(kIncidentMark); at != std::string::npos) {
      Record record;
      record.add(line.substr(at + std::string_view(kIncidentMark).size()));
      log.reports.insert(log.reports.end(), record.incidents.begin(), record.incidents.end());
    } else if (answer.begins(line)) {
      log.answers[answer.text(1)] = answer.text(2);
    } else if (open_mpi.matches(line)) {
      log.death =
          death_of(open_mpi.number(1), open_mpi.text(2), open_mpi.text(3).empty() ? "" : " of " + open_mpi.text(3));
    } else if (is_first_word && hydra.matches(line)) {
      log.death = death_of(std::nullopt, hydra.text(1), "");
    } else if (is_first_word && srun.matches(line)) {
      log.death = death_of(srun.number(2), srun.text(1), ": " + srun.text(3));
    }
  }
  return log;
}

}  // namespace weft
