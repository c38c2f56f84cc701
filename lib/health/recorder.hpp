#pragma once

#include "comm/world.hpp"
#include "health/incident.hpp"

// This launch's part in the run's record. Without a shared file system each copy of the save folder gets all of it.
namespace weft {

// Under a job script, the ranks tell it of the launch in lines that begin so. restart/launch_log.cpp reads them.
inline constexpr const char* kLaunchBegins = "this is the job script's launch";  // the scripts look for this too
inline constexpr const char* kTrainingBegins = "training begins after update";
inline constexpr const char* kEndsInOrder = "no rank has failed, and all end with exit code";
inline constexpr const char* kIncidentMark = "weft-incident: ";  // and for this

// Only a launch that has made the first call says any of that.
void announce_launch(const World& world);
void announce_orderly_end(int exit_code);
void tell_script(const Incident& incident);

// For a rank that is ending the job by itself, from any thread. It tells the script and, if the incident names a host,
// writes it to the save folder. That may take a second, so announce_failure() comes first.
void report_alone(Incident incident);

// Collective, before the others, which write nothing without it. Reads every copy, and brings each up to date. `writes`
// is true on one rank for each distinct folder, and on none with --no-save.
void open_record(const Path& save_dir, bool writes, const World& world);

// The same on all ranks, with what this launch has added.
Record known_record();

// Not collective. For the incidents from now on.
void set_descent(Descent saves);

// Both are collective. The first is for a launch that is ready to train, also after a rewind, and the second for one
// that ends in order.
void record_launch(int64_t update, double trained_seconds, double save_time, const World& world);
void record_end(int64_t update, double trained_seconds, const World& world);

// Collective, for an incident that the job outlives. Rank 0's is the one that counts, and is returned. Unless it has
// hosts, it gets those of its ranks.
Incident record_incident(Incident incident, const World& world);

// What end_for_fault() throws on all ranks. It is no SharedError, so nothing is saved on the way out.
class FaultError : public Error {
 public:
  explicit FaultError(Incident incident) : Error("{}", incident.cause), incident_(std::move(incident)) {}
  const Incident& incident() const { return incident_; }

 private:
  Incident incident_;
};

// Collective, wherever a SharedError could be thrown. Records the incident, and ends the job with kExitFault and the
// incident's cause as its message. The job scripts then start again, without the incident's hosts if they can.
[[noreturn]] void end_for_fault(Incident incident, const World& world);

}  // namespace weft
