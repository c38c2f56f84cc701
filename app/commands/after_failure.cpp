// The two commands with which the job scripts start again. Neither is for users, and neither starts MPI.

#include <cstdio>
#include <iostream>

#include "app/command.hpp"
#include "app/flags/train_flags.hpp"
#include "core/folder.hpp"
#include "core/log.hpp"
#include "core/text.hpp"
#include "health/abort.hpp"
#include "restart/decision.hpp"
#include "restart/leftovers.hpp"

namespace weft {
namespace {

class EndLeftoversCommand final : public Command {
 public:
  void declare(Flags& flags) override { flags.add_words(words_); }

  void check(Flags& /*flags*/) override {
    if (words_.size() != 2 || words_[0].empty()) throw InputError("a SCRIPT and a HOST are needed.");
  }

  std::optional<int> run_alone() override {
    constexpr double kPatience = 15;
    if (!end_leftovers(words_[0], kPatience)) return kExitFailure;
    fmt::print("{}{} {}\n", kAnswerMark, words_[1], host_name());
    return 0;
  }

 private:
  std::vector<std::string> words_;
};

// Reads a LaunchLog from standard input. Prints `start-again` or `requeue` and a line for each thing that the step
// needs, or nothing if the script is to end.
class AfterFailureCommand final : public Command {
 public:
  void declare(Flags& flags) override {
    train_.declare(flags);
    flags.section("The launch that has failed", Flags::Scope::host);
    flags.add("launch-state", state_, "Its $WEFT_LAUNCH.");
    flags.add("launch-exit-code", launch_.exit_code, "That of its launcher.", {0, 255});
    flags.add("launch-script-seconds", launch_.script_seconds, "How long the script has run.");
    flags.add("launch-hosts", hosts_, "All of the job's, between commas.");
    flags.add("launch-ranks", ranks_, "Those of each host, as in 4(x2),2.");
    flags.add("launch-may-requeue", launch_.may_requeue, "A scheduler can give it another job.");
    flags.add("launch-time-is-up", launch_.time_is_up, "It had been asked to save and stop.");
  }

  void check(Flags& /*flags*/) override { log::use_standard_error(); }

  std::optional<int> run_alone() override {
    const TrainOptions& options = train_.options;
    const LinkOptions& link = options.solver.link;
    const Path& folder = options.save.save_dir;
    launch_.state = ScriptState::parse(state_);
    launch_.log = LaunchLog::read(std::cin);
    launch_.time = seconds_now();
    launch_.hosts = parse_hosts(hosts_, ranks_);
    launch_.own_host = host_name();
    launch_.restart_limit = restart_limit();
    launch_.saves = !options.save.no_save;
    launch_.needs_all_ranks =
        options.shard_size != "world" && (link.local_updates > 0 || link.wire_format != WireFormat::fp32);
    in_spite_of_errors([&] { launch_.earlier = read_record(folder).incidents; });

    const Decision decision = decide_restart(launch_);
    if (!decision.incident) return 0;
    const Incident& incident = *decision.incident;
    log::warn("{}: {} The job is {}.", incident_kinds().of(incident.kind), incident.cause, incident.action);
    print(decision);
    in_spite_of_errors([&] {
      // The count of failures passes from job to job in the record, or the chain would have no end.
      if (decision.step == Decision::Step::requeue) make_folder(folder);
      if (launch_.saves && stamp_of(folder)) append_to_record(folder, line_of(incident));
    });
    return 0;
  }

 private:
  // The next launch is told of the incident too, and may run where the folder can be reached.
  static void in_spite_of_errors(const std::function<void()>& step) {
    try {
      step();
    } catch (const Error& error) {
      log::warn("{}", error.what());
    }
  }

  static void print(const Decision& decision) {
    if (decision.step == Decision::Step::requeue) fmt::print("requeue\n{}\n", join(decision.exclude, ","));
    if (decision.step == Decision::Step::start_again) {
      std::vector<std::string> names;
      std::vector<std::string> ranks;
      for (const HostRanks& host : decision.hosts) {
        names.push_back(host.name);
        ranks.push_back(std::to_string(host.ranks));
      }
      fmt::print("start-again\n{}\n{}\n{}\n", join(names, ","), join(ranks, ","), decision.state.text());
    }
    std::fflush(stdout);  // before the file system can hang
  }

  TrainFlags train_;
  FailedLaunch launch_;
  std::string state_;
  std::string hosts_;
  std::string ranks_;
};

}  // namespace

std::unique_ptr<Command> make_end_leftovers_command() {
  return std::make_unique<EndLeftoversCommand>();
}

std::unique_ptr<Command> make_after_failure_command() {
  return std::make_unique<AfterFailureCommand>();
}

}  // namespace weft
