#pragma once

#include "comm/world.hpp"
#include "health/incident.hpp"

// This launch's part in the run's record. Without a shared file system each copy of the save folder gets all of it.
namespace weft {

// Collective, before the others, which write nothing without it. Reads every copy, and brings each up to date. `writes`
// is true on one rank for each distinct folder, and on none with --no-save.
void open_record(const Path& save_dir, bool writes, const World& world);

// The same on all ranks, with what this launch has added.
Record known_record();

// Not collective. For the incidents from now on.
void set_descent(Descent saves);

// Both are collective. The first is for a launch that is ready to train, and the second for one that ends in order.
void record_launch(int64_t update, double trained_seconds, const World& world);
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
