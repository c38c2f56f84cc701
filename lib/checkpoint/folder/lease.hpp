#pragma once

#include <chrono>
#include <mutex>
#include <optional>
#include <string>
#include <thread>

#include "core/file.hpp"
#include "core/numbers.hpp"

namespace weft {

// What a job tells `weft status` of itself.
struct Pace {
  int64_t updates = -1;  // negative until the run has been loaded
  double tokens_per_second = 0;
  double seconds_left = -1;  // negative if it is not known
};

// A claim on a folder that needs no file locks: the file weft.lease, which names its holder and its folder, and is
// refreshed while the holder lives. The claim of a dead process on this host is free at once, and so is one that was
// copied from another folder. One from another host is free when it has not been refreshed for `term`.
class Lease {
 public:
  // Throws InputError if another job holds the folder. May wait up to `term` to learn that.
  explicit Lease(const Path& folder, std::chrono::milliseconds term = std::chrono::seconds(30));
  ~Lease();
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;

  // Claims the folder again if the file has vanished. Throws as the constructor does if another job has taken over, as
  // it may when this one was suspended for long.
  void renew();

  // Before any lease is made. A job script starts a launch only when the last is over, so that one's claim is free at
  // once, on whichever host it was made.
  static void succeed_earlier_launches(const std::string& script, int launch);

  // The claim then outlasts this object, and the process's next Lease has it at once.
  void leave_in_place() { stays_ = true; }

  // For the next refresh.
  void set_pace(const Pace& pace);

  struct Holder {
    std::string host;
    int64_t pid = 0;
    Pace pace;
  };

  // Writes nothing. For a holder on another host it waits a few seconds, to see whether the file is refreshed.
  static std::optional<Holder> live_holder(const Path& folder);

 private:
  bool is_own(const std::string& text) const { return text.starts_with(process_); }
  void try_claim() const;
  void evict_if_dead(const std::string& text) const;
  void refresh();
  Path draft() const;

  Path folder_;
  Path path_;
  std::chrono::milliseconds term_;
  std::string process_;
  std::mutex claiming_;
  std::mutex pace_mutex_;
  Pace pace_;
  bool stays_ = false;
  std::jthread refresher_;
};

}  // namespace weft
