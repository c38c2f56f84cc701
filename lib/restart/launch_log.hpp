#pragma once

#include <istream>
#include <map>

#include "health/incident.hpp"

namespace weft {

// `weft end-leftovers` prints this, the script's name for the host, and the host's own.
inline constexpr const char* kAnswerMark = "weft-answer: ";

// What is known of a launch that has failed, from the output of its ranks, of its launcher, and of the hosts that were
// asked afterwards.
struct LaunchLog {
  int ranks = 0;                        // 0 if MPI never started
  int threads = 0;                      // if --reproducible has fixed them
  std::optional<int64_t> saved_update;  // that it resumed from or saved last. Nothing if it never began to train.
  std::optional<int> orderly_exit_code;
  std::vector<Incident> reports;  // of the ranks themselves
  std::optional<Incident> death;  // of the first rank that the launcher saw die, unless that was the launcher's doing
  std::map<std::string, std::string> answers;  // each host's own name, by the script's name for it

  // Standard error must come first, and in its order.
  static LaunchLog read(std::istream& lines);
};

}  // namespace weft
