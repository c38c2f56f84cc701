#include "telemetry/account.hpp"

#include <fmt/chrono.h>

#include <algorithm>

#include "checkpoint/folder/catalog.hpp"
#include "checkpoint/reader.hpp"
#include "core/log.hpp"
#include "core/text.hpp"

namespace weft {
namespace {

struct Interval {
  double begin = 0;
  double end = 0;
};

// Returns how much of the intervals lay in `cut`.
double remove_from(std::vector<Interval>& intervals, Interval cut) {
  if (cut.end <= cut.begin) return 0;
  double removed = 0;
  std::vector<Interval> rest;
  for (const auto [begin, end] : intervals) {
    removed += std::max(std::min(end, cut.end) - std::max(begin, cut.begin), 0.0);
    if (begin < cut.begin) rest.push_back({begin, std::min(end, cut.begin)});
    if (end > cut.end) rest.push_back({std::max(begin, cut.end), end});
  }
  intervals = rest;
  return removed;
}

// A job script numbers its launches, as in "NAME.2". A process that rewinds launches anew in itself.
bool hold_one_allocation(const Launch& one, const Launch& next) {
  const size_t number = one.id.rfind('.');
  return one.began == next.began ||
         (number != std::string::npos && one.id.substr(0, number) == next.id.substr(0, next.id.rfind('.')));
}

class Accountant {
 public:
  Accountant(const Record& record, const std::vector<Milestone>& saves)
      : launches_(record.launches), incidents_(record.incidents), reached_(last_milestone(saves)) {}

  Account account() const {
    Account account{.launches = std::ssize(launches_)};
    std::vector<Interval> held = held_intervals();
    for (const auto [begin, end] : held) account.held_seconds += end - begin;
    for (const Incident& incident : incidents_)
      account.incidents.push_back({incident, remove_from(held, lost_to(incident))});
    const double kept = launches_.empty() ? 0 : reached_.trained_seconds - launches_.front().resumed.trained_seconds;
    account.useful_seconds = std::clamp(kept, 0.0, account.held_seconds);
    return account;
  }

 private:
  const Incident* last_incident_of(const Launch& launch) const {
    const auto found = std::ranges::find(incidents_.rbegin(), incidents_.rend(), launch.id, &Incident::launch);
    return found == incidents_.rend() ? nullptr : &*found;
  }

  // Where the run would go on from.
  Milestone last_milestone(const std::vector<Milestone>& saves) const {
    if (launches_.empty()) return {};
    const Launch& last = launches_.back();
    if (last.ended) return *last.ended;
    const Incident* incident = last_incident_of(last);
    const int64_t sound = incident != nullptr ? incident->sound_update.value_or(INT64_MAX) : INT64_MAX;
    Milestone reached = last.resumed;
    for (const Milestone& save : saves) {
      if (save.time > reached.time && save.update <= sound) reached = save;
    }
    return reached;
  }

  std::vector<Interval> held_intervals() const {
    std::vector<Interval> held;
    for (size_t i = 0; i < launches_.size(); ++i) {
      const Launch& launch = launches_[i];
      const bool is_last = i + 1 == launches_.size();
      const double begin = held.empty() ? launch.began : std::max(launch.began, held.back().end);
      double end = std::max(begin, launch.ended.value_or(launch.resumed).time);
      if (const Incident* incident = last_incident_of(launch)) end = std::max(end, incident->time);
      if (is_last) {
        end = std::max(end, reached_.time);
      } else {
        const Launch& next = launches_[i + 1];
        end = std::max(end, hold_one_allocation(launch, next) ? next.began : next.resumed_save_time);
      }
      held.push_back({begin, end});
    }
    return held;
  }

  // Nothing, if its launch has outlived it. A launch that fails before it can train is not in the record.
  Interval lost_to(const Incident& incident) const {
    if (launches_.empty()) return {};
    const auto own = std::ranges::find(launches_, incident.launch, &Launch::id);
    const auto next = own != launches_.end() ? own + 1 : std::ranges::find_if(launches_, [&](const Launch& launch) {
      return launch.resumed.time > incident.time;
    });
    if (own != launches_.end() && (own->ended || last_incident_of(*own) != &incident)) return {};
    if (next == launches_.end())
      return incident.kind == Incident::Kind::bad_data ? Interval{} : Interval{reached_.time, incident.time};

    // The next failure takes over if it comes before the run trains again.
    double end = next->resumed.time;
    if (&incident != &incidents_.back()) end = std::min(end, (&incident + 1)->time);
    return {std::max(next->resumed_save_time, launches_.front().resumed.time), end};
  }

  const std::vector<Launch>& launches_;
  const std::vector<Incident>& incidents_;
  Milestone reached_;
};

// The record may hold any number.
double within_reason(double seconds) {
  return std::clamp(seconds, 0.0, 1e11);
}

std::string on_one_line(std::string text) {
  std::ranges::replace_if(text, [](unsigned char letter) { return letter < ' ' || letter == 0x7F; }, ' ');
  return text;
}

// A live job may remove any of them meanwhile.
std::vector<Milestone> saves_in(const Path& save_dir) {
  std::vector<Milestone> saves;
  for (const SavedFile& file : Catalog(save_dir).files()) {
    if (!file.save) continue;
    try {
      const CheckpointHeader header = read_header(save_dir / file.name);
      saves.push_back(
          {static_cast<double>(header.lineage.id.saved_at) / 1e6, header.progress.updates, header.progress.seconds});
    } catch (const Error&) {
      if (has_entry(save_dir / file.name)) throw;
    }
  }
  return saves;
}

}  // namespace

std::optional<double> Account::useful_share() const {
  return held_seconds > 0 ? std::optional(useful_seconds / held_seconds) : std::nullopt;
}

std::string Account::summary() const {
  std::string text =
      fmt::format("{} and {}.", count_of(launches, "launch"), count_of(std::ssize(incidents), "incident"));
  if (const std::optional<double> share = useful_share()) {
    text += fmt::format(" The launches took {}, of which {:.1f}% was useful training.",
                        format_duration(within_reason(held_seconds)), 100 * *share);
  }
  return text;
}

std::vector<std::string> Account::headings() {
  return {"when", "update", "incident", "host", "time lost", "action", "cause"};
}

std::vector<std::string> Account::cells(const Entry& entry) {
  const Incident& incident = entry.incident;
  std::vector<std::string> cells{
      fmt::format("{:%F %T}", fmt::localtime(static_cast<std::time_t>(within_reason(incident.time)))),
      incident.update ? std::to_string(*incident.update) : "",
      std::string(incident_kinds().of(incident.kind)),
      join(incident.hosts, ", "),
      format_duration(within_reason(entry.lost_seconds)),
      incident.action,
      incident.cause};
  for (std::string& cell : cells) cell = cell.empty() ? "-" : on_one_line(cell);
  return cells;
}

Account account_of(const Record& record, const std::vector<Milestone>& saves) {
  return Accountant(record, saves).account();
}

Account read_account(const Path& save_dir) {
  const Path path = save_dir / kRecordFile;
  if (!stamp_of(path)) return {};
  Record record;
  std::vector<int64_t> skipped;
  record.add(read_file(path), skipped);
  if (!skipped.empty()) {
    log::warn("{}, line {}: this is not a whole line of the record. Lines left out: {}.", path.string(),
              skipped.front(), skipped.size());
  }
  const bool has_ended = record.launches.empty() || record.launches.back().ended;
  return account_of(record, has_ended ? std::vector<Milestone>{} : saves_in(save_dir));
}

}  // namespace weft
