#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/file.hpp"
#include "core/names.hpp"

// A run's record of its launches and of what went wrong in them: JSON lines in the save folder. Times are seconds since
// 1970. Lines are only ever added. An entry is amended by writing it again, with its id and a higher revision.
namespace weft {

inline constexpr const char* kRecordFile = "incidents.jsonl";

// Which checkpoints a launch has made or gone on from: for each key of a launch that saved, the time of the last.
struct Descent {
  std::vector<std::pair<uint64_t, int64_t>> saves;
  int64_t updates_before_reset = 0;
};

struct Incident {
  enum class Kind {
    dead_rank,
    stuck_rank,
    lost_host,  // or a cut link
    changed_state,
    wrong_computation,
    bad_data,
  };

  Kind kind = Kind::dead_rank;
  std::vector<int> ranks;          // the suspects: perhaps none, or two that could not be told apart
  std::vector<std::string> hosts;  // likewise
  std::optional<int64_t> update;   // the one under way, if that is known

  // The last update known to be sound, where later checkpoints may not be. A rank that dies casts no such doubt.
  std::optional<int64_t> sound_update;

  std::string cause;   // a sentence or two for the user
  std::string action;  // what was done, such as "started again without node-b"

  // record_incident() and end_for_fault() fill in these.
  double time = 0;
  std::string id;
  std::string launch;  // the id of the launch that it befell
  Descent descent{};   // of that launch, if there is a sound update
  int revision = 0;

  std::string witness;  // the host that found a rank silent

  // The job scripts fill in these: the failures in a row with no progress between, or 0 if they gave up, and the update
  // of the last sound checkpoint, by which progress is judged.
  int failures = 0;
  int64_t saved_update = 0;
};

// The id of the incident that ends a launch. However many report it, it is then one entry.
inline std::string fatal_id(const std::string& launch) {
  return launch + "-end";
}

double seconds_now();

// "dead rank", "lost host", ...
const Names<Incident::Kind>& incident_kinds();

// How far a run had come at some time.
struct Milestone {
  double time = 0;
  int64_t update = 0;
  double trained_seconds = 0;  // spent in the updates that the run has kept, over all its launches
};

// What a launch has added to the run for good is the next launch's `resumed`, less its own.
struct Launch {
  std::string id;
  std::string job;  // the scheduler's id, if there is one. A job may have several launches.
  std::vector<std::string> hosts;
  int ranks = 0;
  int allocated_hosts = 0;  // with those that the job holds and has dropped
  double began = 0;
  Milestone resumed;               // when it was ready to train, and from where
  std::optional<Milestone> ended;  // nothing while it runs, or if it was killed
  double resumed_save_time = 0;    // when the checkpoint that it went on from was taken, if there was one
  int revision = 0;
};

// Each entry once, as last amended, and the oldest first.
struct Record {
  std::vector<Launch> launches;
  std::vector<Incident> incidents;

  // Returns the lines that were news to it. Those that cannot be read, as a crash leaves them, are passed over.
  std::string add(std::string_view lines);
  std::string add(std::string_view lines, std::vector<int64_t>& unread);  // which gets their numbers, from 1
  std::string lines() const;
};

std::string line_of(const Incident& incident);
std::string line_of(const Launch& launch);

// Empty if the folder has none. Both throw IoError.
Record read_record(const Path& save_dir);
void append_to_record(const Path& save_dir, const std::string& lines);

}  // namespace weft
