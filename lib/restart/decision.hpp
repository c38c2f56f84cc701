#pragma once

#include "health/script_state.hpp"
#include "restart/launch_log.hpp"

// What a job script does after a launch has failed. Nothing here does I/O.
namespace weft {

struct HostRanks {
  std::string name;
  int ranks = 0;
};

// Names between commas, and their ranks as Slurm lists them: 4(x2),2. Throws InputError.
std::vector<HostRanks> parse_hosts(const std::string& names, const std::string& ranks);

struct FailedLaunch {
  ScriptState state;
  LaunchLog log;
  int exit_code = 1;
  double time = 0;
  double script_seconds = 0;

  std::vector<HostRanks> hosts;  // all of the job's. There are none where only the launcher knows them.
  std::string own_host;
  bool may_requeue = false;
  bool time_is_up = false;  // the job has been asked to save and make way for the next

  int restart_limit = 3;
  bool saves = true;
  bool needs_all_ranks = false;   // the run would be another on fewer
  std::vector<Incident> earlier;  // from the record, for a count that goes on from job to job
};

struct Decision {
  enum class Step { end, start_again, requeue };

  Step step = Step::end;
  std::vector<HostRanks> hosts;      // to start again on
  std::vector<std::string> exclude;  // from the next job
  std::optional<Incident> incident;  // for the record, with what is done. Nothing if the failure was no incident.
  ScriptState state;                 // for the next launch
};

Decision decide_restart(const FailedLaunch& launch);

}  // namespace weft
