#pragma once

#include <sys/types.h>

#include <string>

#include "core/file.hpp"

namespace weft {

// Runs the --after-save program beside the training, on one checkpoint at a time, with no shell.
class AfterSave {
 public:
  // Throws InputError if there is no such program. With an empty name it does nothing.
  explicit AfterSave(std::string program);

  void start(const Path& checkpoint);

  // Reports a failure, if the program has ended.
  void poll();

  // Waits for the program. Returns whether its latest run, if any, succeeded.
  bool finish();

 private:
  void report_failure(const std::string& what);

  std::string program_;
  Path checkpoint_;
  pid_t child_ = 0;
  bool succeeded_ = true;
};

}  // namespace weft
