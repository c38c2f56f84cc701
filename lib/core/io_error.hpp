#pragma once

#include <optional>
#include <string>

#include "core/activity.hpp"
#include "core/error.hpp"

// A file system that fails has said nothing about the file: not that it is absent, nor that it is damaged.
namespace weft {

// A system call on a file has failed.
class IoError : public Error {
 public:
  // The message is `what`, a colon and the text for `code`, an errno.
  IoError(const std::string& what, int code);
  IoError(const std::string& what, int code, bool may_pass);

  int code() const { return code_; }

  // False if the cause is one that stays, such as a missing permission, or if the call has been retried already.
  bool may_pass() const { return may_pass_; }
  void give_up() { may_pass_ = false; }

 private:
  int code_;
  bool may_pass_;
};

// A path leads to nothing that can be read. This too says nothing about a file's contents.
class PathError : public InputError {
 public:
  using InputError::InputError;
};

// Whether a call that has failed with this errno may succeed later.
bool may_pass(int code);

// --io-retry-seconds, for the whole process.
inline constexpr double kDefaultIoRetrySeconds = 10;
void set_io_retry_seconds(double seconds);

// The growing pauses between the attempts at one piece of I/O. There are at least three attempts, however long each is.
class Backoff {
 public:
  bool is_over() const;
  void pause(const std::string& failure);

 private:
  int failures_ = 0;
  std::optional<Stopwatch> since_first_;
};

// Repeats `step` while it throws an IoError that may pass, for --io-retry-seconds.
template <class Step>
auto retry_io(const Step& step) {
  for (Backoff backoff;;) {
    try {
      return step();
    } catch (IoError& error) {
      if (backoff.is_over()) error.give_up();
      if (!error.may_pass()) throw;
      backoff.pause(error.what());
    }
  }
}

}  // namespace weft
