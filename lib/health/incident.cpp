#include "health/incident.hpp"

#include <fcntl.h>

#include <algorithm>
#include <cerrno>
#include <limits>

#include "core/folder.hpp"
#include "core/json_values.hpp"
#include "core/text.hpp"

namespace weft {
namespace {

using Json = nlohmann::json;
using OrderedJson = nlohmann::ordered_json;

std::string dump(const OrderedJson& object) {
  return object.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
}

OrderedJson json_of(const std::optional<int64_t>& update) {
  return update ? OrderedJson(*update) : OrderedJson();
}

OrderedJson json_of(const Milestone& milestone) {
  return {{"time", milestone.time}, {"update", milestone.update}, {"trained_seconds", milestone.trained_seconds}};
}

// Weft goes on to count and to add with the record's numbers, so they must leave room.
template <class T>
T count_in(const Json& value, const char* name) {
  const T count = integer_of<T>(value, name);
  constexpr T kMost = std::numeric_limits<T>::max() / 4;
  if (count < -kMost || count > kMost) throw InputError("{} is out of range", name);
  return count;
}

double seconds_in(const Json& value) {
  return std::clamp(value.get<double>(), 0.0, 1e11);
}

std::optional<int64_t> update_in(const Json& object, const char* key) {
  if (!object.contains(key) || object[key].is_null()) return std::nullopt;
  return count_in<int64_t>(object[key], key);
}

Milestone milestone_in(const Json& object) {
  return {seconds_in(object.at("time")), count_in<int64_t>(object.at("update"), "update"),
          seconds_in(object.at("trained_seconds"))};
}

Descent descent_in(const Json& line) {
  Descent descent{.updates_before_reset = update_in(line, "updates_before_reset").value_or(0)};
  for (const Json& save : line.value("saves", Json::array()))
    descent.saves.emplace_back(integer_of<uint64_t>(save.at(0), "a save"), integer_of<int64_t>(save.at(1), "a save"));
  return descent;
}

Launch launch_in(const Json& line) {
  return {.id = line.at("id").get<std::string>(),
          .job = line.at("job").get<std::string>(),
          .hosts = line.at("hosts").get<std::vector<std::string>>(),
          .ranks = integer_of<int>(line.at("ranks"), "ranks"),
          .allocated_hosts = integer_of<int>(line.at("allocated_hosts"), "allocated_hosts"),
          .began = seconds_in(line.at("began")),
          .resumed = milestone_in(line.at("resumed")),
          .ended = line.at("ended").is_null() ? std::nullopt : std::optional(milestone_in(line.at("ended"))),
          .resumed_save_time = seconds_in(line.value("resumed_save_time", Json(0))),
          .revision = count_in<int>(line.at("revision"), "revision")};
}

Incident incident_in(const Json& line, Incident::Kind kind) {
  std::vector<int> ranks;
  for (const Json& rank : line.at("ranks")) ranks.push_back(integer_of<int>(rank, "a rank"));
  return {.kind = kind,
          .ranks = ranks,
          .hosts = line.at("hosts").get<std::vector<std::string>>(),
          .update = update_in(line, "update"),
          .sound_update = update_in(line, "sound_update"),
          .cause = line.at("cause").get<std::string>(),
          .action = line.at("action").get<std::string>(),
          .time = seconds_in(line.at("time")),
          .id = line.at("id").get<std::string>(),
          .launch = line.at("launch").get<std::string>(),
          .descent = descent_in(line),
          .revision = count_in<int>(line.at("revision"), "revision"),
          .witness = line.value("witness", ""),
          .failures = count_in<int>(line.value("failures", Json(0)), "failures"),
          .saved_update = update_in(line, "saved_update").value_or(0)};
}

// A record's launches or its incidents, by id.
template <class Entry>
class Entries {
 public:
  explicit Entries(std::vector<Entry>& entries) : entries_(entries) {
    for (size_t place = 0; place < entries.size(); ++place) places_.emplace(entries[place].id, place);
  }

  // Returns the entry's line if it is news.
  std::string keep(const Entry& entry) {
    const auto [known, is_new] = places_.emplace(entry.id, entries_.size());
    if (is_new) {
      entries_.push_back(entry);
    } else if (entries_[known->second].revision < entry.revision) {
      entries_[known->second] = entry;
    } else {
      return "";
    }
    return line_of(entry);
  }

 private:
  std::vector<Entry>& entries_;
  std::map<std::string, size_t> places_;
};

// Nothing if the line cannot be read.
std::optional<std::string> add_line(Entries<Launch>& launches, Entries<Incident>& incidents, const std::string& text) {
  try {
    const Json line = parse_json(text, kRecordFile);
    const std::string kind = line.at("kind").get<std::string>();
    if (kind == "launch") return launches.keep(launch_in(line));
    if (const std::optional<Incident::Kind> known = incident_kinds().find(kind))
      return incidents.keep(incident_in(line, *known));
    return std::nullopt;
  } catch (const Json::exception&) {
    return std::nullopt;
  } catch (const InputError&) {
    return std::nullopt;
  }
}

}  // namespace

double seconds_now() {
  return static_cast<double>(microseconds_now()) / 1e6;
}

const Names<Incident::Kind>& incident_kinds() {
  using enum Incident::Kind;
  static const Names<Incident::Kind> names{{{"dead rank", dead_rank},
                                            {"stuck rank", stuck_rank},
                                            {"lost host", lost_host},
                                            {"changed state", changed_state},
                                            {"wrong computation", wrong_computation},
                                            {"bad data", bad_data}}};
  return names;
}

std::string line_of(const Incident& incident) {
  return dump({{"kind", incident_kinds().of(incident.kind)},
               {"time", incident.time},
               {"ranks", incident.ranks},
               {"hosts", incident.hosts},
               {"update", json_of(incident.update)},
               {"sound_update", json_of(incident.sound_update)},
               {"cause", incident.cause},
               {"action", incident.action},
               {"id", incident.id},
               {"launch", incident.launch},
               {"saves", incident.descent.saves},
               {"updates_before_reset", incident.descent.updates_before_reset},
               {"revision", incident.revision},
               {"witness", incident.witness},
               {"failures", incident.failures},
               {"saved_update", incident.saved_update}});
}

std::string line_of(const Launch& launch) {
  return dump({{"kind", "launch"},
               {"began", launch.began},
               {"job", launch.job},
               {"hosts", launch.hosts},
               {"ranks", launch.ranks},
               {"allocated_hosts", launch.allocated_hosts},
               {"resumed", json_of(launch.resumed)},
               {"ended", launch.ended ? json_of(*launch.ended) : OrderedJson()},
               {"resumed_save_time", launch.resumed_save_time},
               {"id", launch.id},
               {"revision", launch.revision}});
}

std::string Record::add(std::string_view lines) {
  std::vector<int64_t> unread;
  return add(lines, unread);
}

std::string Record::add(std::string_view lines, std::vector<int64_t>& unread) {
  Entries known_launches(launches);
  Entries known_incidents(incidents);
  std::string news;
  int64_t number = 0;
  for (const std::string& line : split(lines, '\n')) {
    ++number;
    if (trim(line).empty()) continue;
    const std::optional<std::string> added = add_line(known_launches, known_incidents, line);
    if (!added) unread.push_back(number);
    news += added.value_or("");
  }
  std::ranges::stable_sort(launches, {}, [](const Launch& each) { return std::pair(each.began, each.resumed.time); });
  std::ranges::stable_sort(incidents, {}, &Incident::time);
  return news;
}

std::string Record::lines() const {
  std::string text;
  for (const Launch& launch : launches) text += line_of(launch);
  for (const Incident& incident : incidents) text += line_of(incident);
  return text;
}

Record read_record(const Path& save_dir) {
  Record record;
  if (stamp_of(save_dir / kRecordFile)) record.add(read_file(save_dir / kRecordFile));
  return record;
}

void append_to_record(const Path& save_dir, const std::string& lines) {
  if (lines.empty()) return;
  const Path path = save_dir / kRecordFile;
  retry_io([&] {
    const int opened = ::open(path.c_str(), O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    if (opened < 0) fail_to("write", path);
    const File file(path, opened);
    // A line that a crash has cut short must not swallow the next.
    char last = '\n';
    const int64_t size = file.size();
    if (size > 0) file.read_at(size - 1, std::as_writable_bytes(std::span(&last, 1)));
    const std::string text = last == '\n' ? lines : '\n' + lines;
    file.write_at(size, std::as_bytes(std::span(text)));
    file.sync();
  });
}

}  // namespace weft
