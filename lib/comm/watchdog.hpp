#pragma once

#include <condition_variable>
#include <mutex>
#include <optional>
#include <thread>

#include "comm/heartbeat.hpp"
#include "comm/world.hpp"

namespace weft {

// Ends the job, naming the rank, if for `timeout` seconds
//  - this rank neither makes progress nor waits for others,
//  - the rank before it in a ring is silent, or
//  - no rank at all makes progress.
// Outside watch() and leave() it is a local timer, so it can be made before MPI_Init and outlive MPI_Finalize.
class Watchdog {
 public:
  explicit Watchdog(double timeout_seconds);  // 0 or less turns it off

  // Both are collective.
  void watch(const World& world);
  void leave();

 private:
  // Seconds since each thing last happened.
  struct Ages {
    double own_progress = 0;
    double heard = 0;
    double any_progress = 0;
    double beat = 0;
  };

  void run(const std::stop_token& stop);
  void exchange(const activity::Snapshot& mine);
  void judge(const activity::Snapshot& mine) const;

  double timeout_;
  std::mutex mutex_;  // guards the rest
  std::condition_variable_any changed_;
  const World* world_ = nullptr;
  std::optional<Heartbeat> heartbeat_;
  bool leaving_ = false;
  Ages ages_;
  std::jthread thread_;
};

}  // namespace weft
