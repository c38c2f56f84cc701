#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

// Outputs that only report on a run: the log, the metrics and TensorBoard's events. None of them is worth the run.
namespace weft {

// Where an Output's bytes go. Each call makes one attempt, may block for ever, and throws IoError if it fails. None may
// log, or call activity::tick(), which would hide a stuck rank from the watchdog.
class Sink {
 public:
  virtual ~Sink() = default;

  // Called before each write, so it does nothing once it has succeeded.
  virtual void open() = 0;
  virtual void write(std::string_view records) = 0;

  // Called at exit, from another thread, if records are still waiting. It must not block.
  virtual void make_room() {}
};

// From now on this process outlives its outputs: each is written by a thread of its own, and SIGPIPE ends nothing.
// Until then, an Output writes on the caller's thread.
void outlive_outputs();

// Waits for all outputs to write what they hold, for at most `seconds`, and not for one that is stuck. It happens by
// itself at exit().
void flush_outputs(double seconds);

// A queue of records in front of a sink. All functions are thread-safe.
class Output {
 public:
  Output(std::string name, std::unique_ptr<Sink> sink);
  ~Output();  // does not wait: what is queued is still written
  Output(const Output&) = delete;
  Output& operator=(const Output&) = delete;

  // Opens the sink now, with retries, and throws IoError if that fails. A process that outlives its outputs is only
  // warned of a sink that does not answer, or whose error may pass, and later writes try again.
  void open();

  // Returns once the record is written or lost. If that takes long, the output is behind, and records are only queued
  // until it has caught up. A full queue holds up the caller while the sink makes progress, and otherwise drops
  // records.
  void write(std::string_view record);
  bool is_behind() const;

  // That records have begun to be lost, or how many were once that has ended. Each is told once.
  struct News {
    std::string text;
    bool recovered = false;
  };
  std::optional<News> take_news();

  struct State;

 private:
  std::shared_ptr<State> state_;  // shared with the thread, which may never return from the sink
};

}  // namespace weft
