#pragma once

#include <memory>
#include <string>

#include "comm/world.hpp"

namespace weft {

// From now on USR1, TERM, INT and HUP only ask the job to stop, and an output that is closed or blocked does not even
// do that. A second INT ends the process. A HUP that is ignored, as under nohup, stays so.
void catch_stop_signals();

// Turns one rank's wish to stop, on a signal or at a time limit, into a decision that all ranks take at the same point.
class StopVote {
 public:
  // The limit counts from the start of the process, or of the job script that has started it again; 0 is none.
  StopVote(const World& world, double limit_seconds);
  ~StopVote();

  // Whether this rank wants to stop.
  bool wanted() const;
  void request() { requested_ = true; }

  // Collective. Whether any rank does.
  bool agreed();

  // Collective, for use between the steps of a loop. It gives the result of the vote that the previous call began, so
  // no rank waits for another's current step. The loop ends with agreed() or withdraw(), or when this returns true.
  bool agreed_lazily();
  void withdraw();

  // Collective. "SIGUSR1 on rank 3 (node-a)".
  std::string reason() const;

 private:
  struct Ballot;

  const World& world_;
  Communicator voters_;
  double limit_seconds_;
  bool requested_ = false;
  std::unique_ptr<Ballot> ballot_;
};

}  // namespace weft
