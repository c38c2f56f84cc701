#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>

#include "comm/world.hpp"
#include "core/activity.hpp"
#include "health/incident.hpp"

namespace weft {

class Heartbeat;

// Ends the job, naming the rank, if for `timeout` seconds
//  - this rank neither makes progress nor waits for others,
//  - the rank before it in a ring is silent, or
//  - no rank at all makes progress.
// On several hosts a launcher may be unable to reach a rank, so each also ends itself when it loses touch with the
// rest. Outside watch() and leave() it is a local timer, so it can be made before MPI_Init and outlive MPI_Finalize.
class Watchdog {
 public:
  explicit Watchdog(double timeout_seconds);  // 0 or less turns it off
  ~Watchdog();

  // Between MPI_Init and watch(), the first messages are under way. If they are late, it says what may be wrong with
  // the network; and if `impatient`, it ends the job long before the time-out.
  void await_contact(bool impatient);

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
    double census = 0;
  };

  void run(const std::stop_token& stop);
  void exchange(const activity::Snapshot& mine);
  void judge(const activity::Snapshot& mine);
  void judge_first_contact();
  void judge_others(const activity::Snapshot& mine);
  void give_up(const std::string& message, const std::optional<Incident>& incident = {});

  double timeout_;
  std::mutex mutex_;  // guards the rest
  std::condition_variable_any changed_;
  const World* world_ = nullptr;
  std::unique_ptr<Heartbeat> heartbeat_;
  bool leaving_ = false;
  enum class Contact { not_awaited, awaited, late };
  Contact contact_ = Contact::not_awaited;
  bool impatient_ = false;
  bool named_silent_rank_ = false;
  std::optional<Stopwatch> given_up_;
  Ages ages_;
  std::jthread thread_;
};

}  // namespace weft
