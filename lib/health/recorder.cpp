#include "health/recorder.hpp"

#include <algorithm>
#include <cstdlib>
#include <mutex>

#include "core/log.hpp"

namespace weft {
namespace {

double seconds_now() {
  return static_cast<double>(microseconds_now()) / 1e6;
}

const double process_began = seconds_now();

std::mutex mutex;  // guards the rest
Path folder;
bool is_writer = false;
Record record;
Launch launch;
Descent descent;

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

// A run is not ended for the sake of its record.
void append(const std::string& lines) {
  try {
    if (is_writer) append_to_record(folder, lines);
  } catch (const IoError& error) {
    log::alert(fmt::format("{}. The record of incidents is incomplete.", error.what()));
  }
}

// Collective. Returns rank 0's line.
std::string add_from_root(const std::string& mine, const World& world) {
  std::string line = world.all().broadcast(mine, 0);
  {
    const std::lock_guard lock(mutex);
    record.add(line);
  }
  append(line);
  return line;
}

}  // namespace

void open_record(const Path& save_dir, bool writes, const World& world) {
  Record here;
  world.together([&] {
    if (writes || world.is_root()) here = read_record(save_dir);
  });
  Record all;
  for (const std::string& copy : world.all().all_gather(here.lines())) all.add(copy);

  Launch mine{.id = world.all().broadcast(fmt::format("{:x}", microseconds_now()), 0),
              .job = variable("SLURM_JOB_ID") + variable("PBS_JOBID"),
              .ranks = world.size(),
              .allocated_hosts = world.node_count(),
              .began = process_began};
  for (int rank = 0; rank < world.size(); ++rank) {
    if (world.nodes()[rank] == std::ssize(mine.hosts)) mine.hosts.push_back(world.host_of(rank));
  }
  {
    const std::lock_guard lock(mutex);
    folder = save_dir;
    is_writer = writes;
    record = all;
    launch = mine;
  }
  append(here.add(all.lines()));
}

Record known_record() {
  const std::lock_guard lock(mutex);
  return record;
}

void set_descent(Descent saves) {
  const std::lock_guard lock(mutex);
  descent = std::move(saves);
}

void record_launch(int64_t update, double trained_seconds, const World& world) {
  launch.resumed = {seconds_now(), update, trained_seconds};
  add_from_root(line_of(launch), world);
}

void record_end(int64_t update, double trained_seconds, const World& world) {
  launch.ended = {seconds_now(), update, trained_seconds};
  ++launch.revision;
  add_from_root(line_of(launch), world);
}

Incident record_incident(Incident incident, const World& world) {
  if (incident.hosts.empty()) {
    for (const int rank : incident.ranks) {
      const std::string& host = world.host_of(rank);
      if (std::ranges::count(incident.hosts, host) == 0) incident.hosts.push_back(host);
    }
  }
  incident.time = seconds_now();
  incident.id = fmt::format("{:x}", microseconds_now());
  incident.launch = launch.id;
  if (incident.sound_update) incident.descent = descent;
  Record agreed;
  agreed.add(add_from_root(line_of(incident), world));
  return agreed.incidents.at(0);
}

void end_for_fault(Incident incident, const World& world) {
  if (incident.action.empty()) incident.action = "ended the job without saving";
  incident = record_incident(std::move(incident), world);
  world.all().barrier();  // a rank that leaves may get the others killed, so first all have written
  throw FaultError(std::move(incident));
}

}  // namespace weft
