#pragma once

#include <sys/types.h>

#include <string>
#include <string_view>

#include "core/file.hpp"

namespace weft {

// The program renderer.py, running in the Python that WEFT_PYTHON names, or else in the first python3 on PATH that can
// run it. Every failure is an InputError, after which the object is of no more use.
class PythonChild {
 public:
  // The child may be silent for this long.
  explicit PythonChild(double patience_seconds);
  ~PythonChild();
  PythonChild(const PythonChild&) = delete;
  PythonChild& operator=(const PythonChild&) = delete;

  // A line has no line break in it.
  void send(std::string line);
  std::string receive();

  bool is_running() const { return pid_ != 0; }

 private:
  using Descriptor = Handle<int, ::close>;

  void start(const std::string& python);
  void wait_for(short event);
  int stop();
  [[noreturn]] void explain_end();

  std::string python_;
  double patience_seconds_;
  Descriptor socket_;
  Descriptor printed_;  // its standard output and error
  pid_t pid_ = 0;
  std::string received_;
};

}  // namespace weft
