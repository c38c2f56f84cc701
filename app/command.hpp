#pragma once

#include <memory>
#include <optional>

#include "app/flags/flags.hpp"
#include "comm/world.hpp"

namespace weft {

// What every command is given.
struct Job {
  const World& world;
  const Flags& flags;
  double heartbeat_timeout;
};

// One of the program's commands. Its flags fill its own typed options.
class Command {
 public:
  virtual ~Command() = default;

  // Both run before MPI starts. check() throws InputError for flags that contradict each other.
  virtual void declare(Flags& flags) = 0;
  virtual void check(Flags& /*flags*/) {}

  // A command that needs no ranks does its work here, without MPI, and returns the exit code.
  virtual std::optional<int> run_alone() { return std::nullopt; }

  // Collective. Returns the exit code.
  virtual int run(const Job& /*job*/) { return run_alone().value(); }
};

std::unique_ptr<Command> make_prep_command();
std::unique_ptr<Command> make_train_command();
std::unique_ptr<Command> make_status_command();
std::unique_ptr<Command> make_report_command();
std::unique_ptr<Command> make_eval_command();
std::unique_ptr<Command> make_generate_command();
std::unique_ptr<Command> make_export_command();
std::unique_ptr<Command> make_plan_command();
std::unique_ptr<Command> make_check_command();
std::unique_ptr<Command> make_end_leftovers_command();
std::unique_ptr<Command> make_after_failure_command();

const char* program_version();

}  // namespace weft
