#include <cstdio>
#include <optional>

#include "app/built_with.hpp"
#include "app/command.hpp"
#include "app/flags/fairseq_flags.hpp"
#include "app/flags/spelling.hpp"
#include "core/log.hpp"
#include "health/abort.hpp"
#include "health/launch_check.hpp"
#include "health/recorder.hpp"
#include "health/watchdog.hpp"

namespace weft {
namespace {

struct CommandEntry {
  const char* name;
  const char* usage;
  const char* summary;
  std::unique_ptr<Command> (*make)();
};

constexpr std::array kCommands{
    CommandEntry{"prep", "--trainpref TEXT --destdir DATA", "Turn text into token files.", make_prep_command},
    CommandEntry{"train", "DATA --arch A --batch-size N --lr R", "Train a model, or resume its run.",
                 make_train_command},
    CommandEntry{"status", "SAVE_DIR [--verify] [--json]", "Show a run's progress and checkpoints.",
                 make_status_command},
    CommandEntry{"eval", "DATA --path MODEL", "Give the loss and perplexity of a split.", make_eval_command},
    CommandEntry{"generate", "[DATA] --path MODEL", "Translate, continue text, or chat.", make_generate_command},
    CommandEntry{"export", "--path MODEL --out DIR", "Write a model for fairseq or transformers.", make_export_command},
    CommandEntry{"check", "[[DATA] TRAIN-FLAGS] [--json]", "Test the cluster, and time a run's ops.",
                 make_check_command},
    CommandEntry{"plan", "[DATA] TRAIN-FLAGS --nodes N", "Estimate a run's memory and time.", make_plan_command},
    CommandEntry{"report", "METRICS... --out PAGE", "Chart runs in one HTML page.", make_report_command},
};

// Only the job scripts call these, so the overview leaves them out.
constexpr std::array kScriptCommands{
    CommandEntry{"end-leftovers", "SCRIPT HOST", "Kill what a job script's launches have left on this host.",
                 make_end_leftovers_command},
    CommandEntry{"after-failure", "TRAIN-FLAGS <LOG", "Tell a job script whether to start again, and where.",
                 make_after_failure_command},
};

std::string overview() {
  std::string text = "Weft trains transformers, alone or under mpirun or srun.\n\n";
  for (const CommandEntry& entry : kCommands)
    text += fmt::format("  weft {:<9}{:<37}{}\n", entry.name, entry.usage, entry.summary);
  return text + "\n`weft COMMAND --help` lists a command's flags, and `weft --version` names this build.\n";
}

const CommandEntry& command_named(const std::string& name) {
  for (const CommandEntry& entry : kScriptCommands) {
    if (name == entry.name) return entry;
  }
  std::vector<std::string> known;
  for (const CommandEntry& entry : kCommands) {
    if (command_for_fairseq(name) == entry.name) return entry;
    known.emplace_back(entry.name);
  }
  const std::optional<std::string> meant = nearest_word(name, known);
  throw InputError("'{}' is not a command.{}\n\n{}", name, meant ? fmt::format(" Did you mean {}?", *meant) : "",
                   overview());
}

bool asks_for_help(const std::string& word) {
  return word == "--help" || word == "-h";
}

// The command line, read before MPI starts so that the watchdog can cover that too.
struct Invocation {
  std::string name;
  std::unique_ptr<Command> command;
  Flags flags;
  FairseqFlags fairseq;
  double heartbeat_timeout = 300;
  double io_retry_seconds = kDefaultIoRetrySeconds;
  Path log_file;
  std::string answer;  // to --help or --version, which need no job

  void parse(std::vector<std::string> words) {
    if (words.empty()) throw InputError("a command is needed.\n\n{}", overview());
    if (words.front() == "help") {
      words.erase(words.begin());
      words.insert(words.begin() + (words.empty() ? 0 : 1), "--help");
    }
    if (asks_for_help(words.front())) answer = overview();
    if (words.front() == "--version") answer = fmt::format("weft {} with {}\n", program_version(), built_with());
    if (!answer.empty()) return;

    const std::string typed = words.front();
    const CommandEntry& entry = command_named(typed);
    words.erase(words.begin());
    name = entry.name;
    command = entry.make();
    command->declare(flags);
    if (name != "report" && name != "status") declare_job_flags();
    fairseq.declare(flags, name == "after-failure" ? "train" : typed);
    if (const auto help = std::ranges::find_if(words, asks_for_help); help != words.end()) {
      answer = fmt::format("usage: weft {} {} [flags]\n{}\n{}", name, entry.usage, entry.summary,
                           flags.help(help + 1 != words.end() ? help[1] : ""));
      return;
    }
    flags.parse(words);
    fairseq.adapt(flags);
    heartbeat_timeout = std::max(heartbeat_timeout, 0.0);
    set_io_retry_seconds(io_retry_seconds);
    command->check(flags);
  }

  void declare_job_flags() {
    flags.section("The job", Flags::Scope::job);
    flags.add("heartbeat-timeout", heartbeat_timeout,
              "End the job if a rank is stuck for this many seconds; 0 is never.", {-1});
    flags.add("io-retry-seconds", io_retry_seconds, "How long to try again when the file system fails.");
    flags.section("The job", Flags::Scope::host);
    flags.add("log-file", log_file, "Append the log to this file too.");
  }

  // Collective. Ranks that differ in any of this would compute nonsense, or wait for each other for ever.
  void check_all_ranks_agree(const World& world) const {
    const auto agree = [&](const std::string& what, const std::string& mine) {
      world.require_same(mine, [&](const std::string& first) {
        return fmt::format("{} is '{}' here, but '{}' on {}. Start the same on every rank.", what, mine, first,
                           world.name_of(0));
      });
    };
    agree("the version of Weft", program_version());
    agree("the command", name);
    const Flags::Values values = flags.shared_values();
    std::string all;
    for (const auto& [flag, value] : values) all += value + '\0';
    if (!world.all().any(all != world.all().broadcast(all, 0))) return;
    for (const auto& [flag, value] : values) agree("--" + flag, value);
  }
};

// Errors that all ranks share end here, in order. Any other is left uncaught, and aborts the job.
int run_job(const Invocation& invocation, const std::exception_ptr& parse_error) {
  Watchdog watchdog(invocation.heartbeat_timeout);
  const MpiSession session;
  watchdog.await_contact(/*impatient=*/invocation.name == "check");
  const World world;
  watchdog.watch(world);
  int exit_code = 0;
  try {
    world.together([&] {
      if (parse_error) std::rethrow_exception(parse_error);
    });
    check_launch(world);
    invocation.check_all_ranks_agree(world);
    if (!invocation.log_file.empty()) world.on_root([&] { log::copy_to_file(invocation.log_file); });
    world.together([&] { invocation.fairseq.begin(world); });
    for (const std::string& note : invocation.flags.notes()) log::warn("{}", note);
    exit_code = invocation.command->run({world, invocation.flags, invocation.heartbeat_timeout});
  } catch (const SharedError& error) {
    if (world.is_root()) log::alert(error.what() + last_words());
    exit_code = error.bad_input() ? kExitBadInput : kExitFailure;
    announce_orderly_end(exit_code);
  } catch (const FaultError& error) {
    if (world.is_root()) log::alert(error.what());
    if (world.is_root()) tell_script(error.incident());
    exit_code = kExitFault;
  }
  log::status("");
  const activity::InPhase phase(Phase::finish);
  watchdog.leave();
  secure_exit_code(exit_code);
  return exit_code;
}

}  // namespace
}  // namespace weft

int main(int argc, char** argv) {
  using namespace weft;
  abort_on_uncaught_errors();
  Invocation invocation;
  std::exception_ptr parse_error;
  try {
    invocation.parse({argv + 1, argv + argc});
  } catch (const InputError&) {
    parse_error = std::current_exception();
  }
  if (!invocation.answer.empty()) {
    if (is_first_process()) std::fputs(invocation.answer.c_str(), stdout);
    return 0;
  }
  try {
    if (const std::optional<int> exit_code = parse_error ? std::nullopt : invocation.command->run_alone())
      return *exit_code;
    check_launch();
  } catch (const InputError& error) {
    if (is_first_process()) log::alert(error.what());
    return kExitBadInput;
  }
  return run_job(invocation, parse_error);
}
