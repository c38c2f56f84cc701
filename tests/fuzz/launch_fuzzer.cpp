// What `weft after-failure` is given: a launch's output, $WEFT_LAUNCH, the hosts and their ranks.
#include <algorithm>
#include <sstream>

#include "core/hash.hpp"
#include "fuzz.hpp"
#include "health/recorder.hpp"
#include "restart/decision.hpp"

namespace weft::fuzz {
namespace {

std::string logged(const std::string& text) {
  return "2025-01-01 10:00:00 | INFO | weft | " + text + "\n";
}

// Returns the state for the next launch, if there is one.
std::optional<ScriptState> decide(const FailedLaunch& launch) {
  const Decision decision = decide_restart(launch);
  for (const HostRanks& host : decision.hosts) {
    require(std::ranges::count(launch.hosts, host.name, &HostRanks::name) > 0 && launch.log.answers.contains(host.name),
            "a launch gets only hosts of the job that have answered");
  }
  if (decision.incident) require(!Record().add(line_of(*decision.incident)).empty(), "the record takes the incident");
  if (decision.step != Decision::Step::start_again) return std::nullopt;
  const std::string text = decision.state.text();
  require(text.find('\n') == std::string::npos, "the state is one line");
  std::optional<ScriptState> next;
  require(is_accepted([&] { next = ScriptState::parse(text); }), "the next launch takes the state");
  return next;
}

}  // namespace

std::vector<Path> sources() {
  return {"lib/health/incident.cpp", "lib/restart/launch_log.cpp"};
}

std::vector<Parts> seeds() {
  const std::string began = logged(fmt::format("{} 1, on 6 ranks", kLaunchBegins)) +
                            logged("--reproducible: threads per rank are fixed at 2") +
                            logged(fmt::format("{} 10", kTrainingBegins)) + logged("saved a.h5 (update 20, 1 s)");
  const std::string answers = fmt::format("{0}a a.site\n{0}b b\n{0}c c\n", kAnswerMark);
  const auto stuck = [](const char* witness, const char* host) {
    return Incident{
        .kind = Incident::Kind::stuck_rank, .ranks = {2}, .hosts = {host}, .update = 25, .witness = witness};
  };
  const Incident wrong{.kind = Incident::Kind::wrong_computation, .hosts = {"c"}, .sound_update = 15, .id = "s.1-end"};
  const ScriptState later{"s", 2, 60, 6, 2, 3, {"c"}, {"c"}, {"c"}, {{"c", 1}}, line_of(wrong)};
  std::vector<Parts> all;
  for (const std::string& end :
       {kIncidentMark + line_of(wrong),
        kIncidentMark + line_of(stuck("a", "b")) + kIncidentMark + line_of(stuck("b", "c")),
        std::string("mpirun noticed that process rank 3 with PID 0 on node b exited on signal 9 (Killed).\n"),
        std::string("=   PID 77 RUNNING AT b\n"), std::string("srun: error: b: tasks 2-3: Killed\n"),
        logged(fmt::format("{} 2", kEndsInOrder))}) {
    for (const std::string& state : {std::string("s"), later.text()})
      all.push_back({fmt::format("{}{}{}", began, end, answers), state, "a,b,c", "2(x2),2"});
  }
  return all;
}

void consume(const Parts& parts) {
  const uint64_t bits = hash_bytes(parts[0], hash_bytes(parts[1]));
  std::istringstream output(parts[0]);
  FailedLaunch launch{.state = ScriptState::parse(parts[1]),
                      .log = LaunchLog::read(output),
                      .exit_code = bits % 8 == 0 ? 2 : 1,
                      .time = 1000,
                      .hosts = parse_hosts(parts[2], parts[3]),
                      .own_host = "a.site",
                      .may_requeue = bits / 8 % 2 == 0,
                      .time_is_up = bits / 16 % 8 == 0,
                      .needs_all_ranks = bits / 128 % 8 == 0};
  // The same failure, again and again.
  for (int round = 0; round < 4; ++round) {
    const std::optional<ScriptState> next = decide(launch);
    if (!next) return;
    launch.state = *next;
  }
}

}  // namespace weft::fuzz
