#pragma once

#include <sys/types.h>

#include <deque>
#include <string>
#include <vector>

#include "core/file.hpp"

namespace weft {

// Runs the --after-save program on each new checkpoint of a folder, in turn, beside the training and with no shell.
// Until it has succeeded on them, their names stand in the file after-save.pending, from which the next job takes them.
class AfterSave {
 public:
  // Throws InputError if there is no such program. With an empty name it does nothing.
  AfterSave(std::string program, Path folder);

  void add(const std::string& name);

  // Reports a failure, and starts the next run. Returns whether all runs are over and the latest succeeded.
  bool poll();

  // The same, after waiting for them.
  bool finish();

 private:
  void start();
  void note_end(int status);
  void record_pending() const;

  std::string program_;
  Path folder_;
  std::deque<std::string> queue_;    // the first is running, if there is a child
  std::vector<std::string> failed_;  // since the last success
  pid_t child_ = 0;
};

}  // namespace weft
