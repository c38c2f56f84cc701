#include "restart/launch_log.hpp"

#include <regex>

#include "health/recorder.hpp"

namespace weft {
namespace {

// A log may have millions of lines, so only what follows a fixed text is matched.
class Pattern {
 public:
  Pattern(std::string start, const char* rest) : start_(std::move(start)), rest_(rest) {}

  bool matches(const std::string& line) {
    constexpr size_t kLongest = 600;
    const size_t at = line.find(start_);
    if (at == std::string::npos) return false;
    text_ = line.substr(at + start_.size(), kLongest);
    return std::regex_search(text_, groups_, rest_, std::regex_constants::match_continuous);
  }

  std::string text(int group) const { return groups_[group]; }
  int number(int group) const { return std::stoi(text(group)); }
  int64_t update(int group) const { return std::stoll(text(group)); }

 private:
  std::string start_;
  std::regex rest_;
  std::string text_;
  std::smatch groups_;
};

std::string logged(const char* text) {
  return fmt::format("| INFO | weft | {} ", text);
}

Incident death_of(std::optional<int> rank, const std::string& host, const std::string& how) {
  if (!rank) return {.hosts = {host}, .cause = fmt::format("a rank on {} has died.", host)};
  return {.ranks = {*rank}, .hosts = {host}, .cause = fmt::format("rank {} ({}) has died{}.", *rank, host, how)};
}

}  // namespace

LaunchLog LaunchLog::read(std::istream& lines) {
  Pattern begins(logged(kLaunchBegins), R"(\d+, on (\d{1,9}) rank)");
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
    if (const size_t at = line.find(kIncidentMark); at != std::string::npos) {
      Record record;
      record.add(line.substr(at + std::string_view(kIncidentMark).size()));
      log.reports.insert(log.reports.end(), record.incidents.begin(), record.incidents.end());
    } else if (begins.matches(line)) {
      log.ranks = begins.number(1);
    } else if (threads.matches(line)) {
      log.threads = threads.number(1);
    } else if (trains.matches(line)) {
      log.saved_update = trains.update(1);
    } else if (saved.matches(line) && saved_update.matches(line)) {
      log.saved_update = saved_update.update(1);
    } else if (in_order.matches(line)) {
      log.orderly_exit_code = in_order.number(1);
    } else if (answer.matches(line)) {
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
