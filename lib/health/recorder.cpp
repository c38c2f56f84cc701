#include "health/recorder.hpp"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <future>
#include <mutex>
#include <thread>

#include "core/folder.hpp"
#include "core/log.hpp"
#include "health/script_state.hpp"

namespace weft {
namespace {

const double process_began = seconds_now();

std::mutex mutex;  // guards the rest
Path folder;       // empty if the run saves nothing
bool is_writer = false;
bool has_script = false;
Record record;
Launch launch;
Descent descent;

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

std::string new_id() {
  return fmt::format("{:x}", microseconds_now());
}

// A run is not ended for the sake of its record.
void append(const Path& save_dir, const std::string& lines) {
  try {
    append_to_record(save_dir, lines);
  } catch (const IoError& error) {
    log::warn("{}. The record of incidents is incomplete.", error.what());
  }
}

// Collective. Returns rank 0's line.
std::string add_from_root(const std::string& mine, const World& world) {
  std::string line = world.all().broadcast(mine, 0);
  {
    const std::lock_guard lock(mutex);
    record.add(line);
  }
  if (is_writer) append(folder, line);
  return line;
}

Incident add_incident(Incident incident, std::string id, const World& world) {
  if (incident.hosts.empty()) {
    for (const int rank : incident.ranks) {
      const std::string& host = world.host_of(rank);
      if (std::ranges::count(incident.hosts, host) == 0) incident.hosts.push_back(host);
    }
  }
  incident.time = seconds_now();
  incident.id = std::move(id);
  incident.launch = launch.id;
  if (incident.sound_update) incident.descent = descent;
  Record agreed;
  agreed.add(add_from_root(line_of(incident), world));
  return agreed.incidents.at(0);
}

// The incident of a last launch that was killed with nobody left to tell. Its metrics show how long it lived.
std::string unreported_end(const Record& known, const Path& save_dir) {
  if (known.launches.empty()) return "";
  const Launch& last = known.launches.back();
  const std::string id = fatal_id(last.id);
  if (last.ended || last.began == process_began || std::ranges::count(known.incidents, id, &Incident::id) > 0)
    return "";
  const double written = static_cast<double>(stamp_of(save_dir / "metrics.jsonl").value_or(FileStamp{}).modified) / 1e9;
  return line_of(Incident{.cause = "the launch ended without a word: it was killed, or it lost a host.",
                          .action = "started again by a later job",
                          .time = std::max(last.resumed.time, std::min(written, process_began)),
                          .id = id,
                          .launch = last.id});
}

// What a launch has done until it rewinds becomes an entry of its own, with its incidents. The rest keeps the id,
// since a job script knows the launch by that.
std::string part_left_behind() {
  Launch part = launch;
  part.id += fmt::format("~{}", ++launch.revision);
  std::string lines = line_of(part);
  for (Incident incident : known_record().incidents) {
    if (incident.launch != launch.id) continue;
    incident.launch = part.id;
    ++incident.revision;
    lines += line_of(incident);
  }
  return lines;
}

}  // namespace

void announce_launch(const World& world) {
  const ScriptState& state = script_state();
  if (state.script.empty()) return;
  log::info("{} {}, on {} rank{}", kLaunchBegins, state.launch, world.size(), world.size() == 1 ? "" : "s");
  const std::lock_guard lock(mutex);
  has_script = true;
  launch.id = state.launch_id();
}

void announce_orderly_end(int exit_code) {
  if (has_script) log::info("{} {}", kEndsInOrder, exit_code);
}

void open_record(const Path& save_dir, bool writes, const World& world) {
  const ScriptState& state = script_state();
  const bool saves = world.all().any(writes);
  Record here;
  world.together([&] {
    if (writes || world.is_root()) here = read_record(save_dir);
  });
  Record all;
  for (const std::string& copy : world.all().all_gather(here.lines())) all.add(copy);
  all.add(state.record);
  std::string unreported;
  world.on_root([&] { unreported = saves ? unreported_end(all, save_dir) : ""; });
  all.add(world.all().broadcast(unreported, 0));

  Launch mine{.id = world.all().broadcast(has_script ? state.launch_id() : new_id(), 0),
              .job = variable("SLURM_JOB_ID") + variable("PBS_JOBID"),
              .ranks = world.size(),
              .allocated_hosts = std::max(world.node_count(), state.allocated_hosts),
              .began = process_began};
  for (int rank = 0; rank < world.size(); ++rank) {
    if (world.nodes()[rank] == std::ssize(mine.hosts)) mine.hosts.push_back(world.host_of(rank));
  }
  {
    const std::lock_guard lock(mutex);
    folder = saves ? save_dir : Path{};
    is_writer = writes;
    record = all;
    launch = mine;
  }
  if (writes) append(save_dir, here.add(all.lines()));
}

Record known_record() {
  const std::lock_guard lock(mutex);
  return record;
}

void set_descent(Descent saves) {
  const std::lock_guard lock(mutex);
  descent = std::move(saves);
}

void record_launch(int64_t update, double trained_seconds, double save_time, const World& world) {
  const bool has_trained = launch.resumed.time > 0;
  const std::string earlier = has_trained ? part_left_behind() : "";
  launch.resumed_save_time = save_time;
  launch.resumed = {seconds_now(), update, trained_seconds};
  add_from_root(earlier + line_of(launch), world);
  if (has_script && !has_trained) log::info("{} {}", kTrainingBegins, update);
}

void record_end(int64_t update, double trained_seconds, const World& world) {
  launch.ended = {seconds_now(), update, trained_seconds};
  ++launch.revision;
  add_from_root(line_of(launch), world);
}

Incident record_incident(Incident incident, const World& world) {
  return add_incident(std::move(incident), new_id(), world);
}

void end_for_fault(Incident incident, const World& world) {
  if (incident.action.empty()) incident.action = "ended the job without saving";
  incident = add_incident(std::move(incident), fatal_id(launch.id), world);
  world.all().barrier();  // a rank that leaves may get the others killed, so first all have written
  throw FaultError(std::move(incident));
}

void tell_script(const Incident& incident) {
  if (!has_script) return;
  const std::string line = kIncidentMark + line_of(incident);  // not by the log, which a stuck thread may hold
  [[maybe_unused]] const ssize_t written = ::write(STDERR_FILENO, line.data(), line.size());
}

void report_alone(Incident incident) {
  Path save_dir;
  {
    const std::lock_guard lock(mutex);
    save_dir = folder;
    incident.launch = launch.id;
  }
  incident.time = seconds_now();
  incident.id = fatal_id(incident.launch);
  incident.action = "ended the job";
  tell_script(incident);
  if (save_dir.empty() || incident.hosts.empty()) return;
  // The file server may be what this rank is stuck on.
  std::packaged_task<void()> task([save_dir, line = line_of(incident)] { append(save_dir, line); });
  const std::future<void> written = task.get_future();
  std::thread(std::move(task)).detach();
  written.wait_for(std::chrono::seconds(1));
}

}  // namespace weft
