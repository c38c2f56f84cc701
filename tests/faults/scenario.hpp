#pragma once

#include <mutex>

#include "promises.hpp"

namespace weft::test {

// A launch of a tiny run, into which faults are injected.
struct Scenario {
  std::string name;
  std::string common_flags;
  std::string earlier_flags;  // of the launch that fills the save folder. With none, the folder does not exist.
  std::string flags;
  std::optional<int64_t> resumes_from;
  std::optional<int64_t> best;  // the update in checkpoint_best.h5 at the end
  int64_t keeps = 2;            // --keep-interval-updates
  int ranks = 1;

  friend std::ostream& operator<<(std::ostream& out, const Scenario& scenario) { return out << scenario.name; }
};

struct Verdict {
  bool fired = false;  // the launch came to the call
  Words broken;        // promises
  std::string logs;
};

// Runs one scenario again and again, each time in a fresh copy of its folder.
class ScenarioRunner {
 public:
  // Fills the folder, and runs the scenario with no fault. `data` is the folder of a corpus.
  ScenarioRunner(Scenario scenario, Path data);

  // Those of the launch with no fault, on all ranks.
  const std::vector<Call>& calls() const { return calls_; }

  // Launches it with the fault and then without. Any thread may call this.
  Verdict inject(const Injection& injection);

  // Launches it with no fault, as the arguments of `wrapper`. The injector watches `folder`/saves, and records the
  // calls of rank R in `folder`/calls-R.
  Outcome record(const Path& folder, const Words& wrapper = {}) const;

 private:
  struct Ending {
    Outcome outcome;
    Snapshot left;
  };

  Outcome launch(const Path& folder, const std::string& flags, const std::map<int, std::string>& faults = {},
                 Words command = {}) const;
  void copy_start(const Path& folder) const;
  Ending launch_again(const Path& folder, const Snapshot& found);

  Scenario scenario_;
  Path data_;
  TempDir start_;
  Expected expected_;
  std::vector<Call> calls_;

  std::mutex mutex_;
  std::map<std::string, Ending> endings_;  // of the launches after a fault, by what they found
};

}  // namespace weft::test
