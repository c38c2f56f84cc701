#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <string_view>

// What this process is doing. The closing table of times and the watchdog's heartbeat both come from here.
namespace weft {

class Stopwatch {
 public:
  double seconds() const { return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count(); }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

// Since 1970, by this host's clock.
inline std::int64_t microseconds_now() {
  return std::chrono::system_clock::now().time_since_epoch() / std::chrono::microseconds(1);
}

enum class Phase {
  start_up,
  data,
  forward,
  backward,
  gather,
  reduce_scatter,
  all_reduce,
  update,
  audit,
  validate,
  save,
  finish
};
inline constexpr int kPhaseCount = static_cast<int>(Phase::finish) + 1;

const char* phase_name(Phase phase);

namespace activity {

// Plain data, so that it can be sent to another rank.
struct Snapshot {
  std::uint64_t progress = 0;  // the number of tick() calls
  std::int64_t update = 0;     // the update under way
  Phase phase = Phase::start_up;
  bool waiting = false;           // for other ranks
  std::array<char, 48> detail{};  // such as the unit being computed; null-terminated
};

// Any thread may call these two. Long work ticks after each op or chunk of I/O.
void tick();
Snapshot snapshot();

// The rest belongs to the main thread.
void set_update(std::int64_t update);
void set_detail(std::string_view detail);

// Seconds spent in each phase. Time in a nested phase counts only there, but audits, validation and saving keep theirs.
std::array<double, kPhaseCount> seconds_by_phase();

// Seconds spent inside Waiting scopes.
double seconds_waiting();

// Called on entering (with the phase's name) and leaving (with null) a phase, for a profiler's ranges.
using PhaseHook = void (*)(const char* name);
void set_phase_hook(PhaseHook hook);

class InPhase {
 public:
  explicit InPhase(Phase phase);
  ~InPhase();
  InPhase(const InPhase&) = delete;
  InPhase& operator=(const InPhase&) = delete;

 private:
  Phase outer_;
};

// Makes the calling thread the one that saves beside training. Its waits for other ranks are this rank's only while
// the main thread is in a WaitingForBackground scope, and they sleep so as to leave the cores to training.
void enter_background();
bool in_background();

class WaitingForBackground {
 public:
  WaitingForBackground();
  ~WaitingForBackground();
  WaitingForBackground(const WaitingForBackground&) = delete;
  WaitingForBackground& operator=(const WaitingForBackground&) = delete;
};

// Marks a wait for other ranks, in which making no progress is not this rank's fault.
class Waiting {
 public:
  Waiting();
  ~Waiting();
  Waiting(const Waiting&) = delete;
  Waiting& operator=(const Waiting&) = delete;

 private:
  bool nested_;
  Stopwatch watch_;
};

}  // namespace activity
}  // namespace weft
