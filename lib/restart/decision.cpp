#include "restart/decision.hpp"

#include <algorithm>
#include <functional>
#include <regex>

#include "core/text.hpp"
#include "health/abort.hpp"
#include "restart/diagnosis.hpp"

namespace weft {
namespace {

using Hosts = std::vector<std::string>;
using Step = Decision::Step;

// A host with this many incidents is used again only if nothing else will do.
constexpr int kTooManyIncidents = 2;

// The most that the state hands on. A launch that gets as far as the save folder writes them there.
constexpr size_t kIncidentsHandedOn = 8;
constexpr size_t kBytesHandedOn = 32 << 10;  // Linux starts no program with a variable of 128 KiB

bool has(const Hosts& hosts, const std::string& host) {
  return std::ranges::find(hosts, host) != hosts.end();
}

class Decider {
 public:
  explicit Decider(const FailedLaunch& launch) : launch_(launch), state_(launch.state) {
    handed_on_.add(state_.record);
  }

  Decision decide() {
    const int exit_code = launch_.log.orderly_exit_code.value_or(launch_.exit_code);
    // Weft itself is the judge of whether the run fits and divides: it refuses a launch that does not.
    const bool is_refused = exit_code == kExitBadInput && !launch_.log.saved_update && !state_.left_out.empty() &&
                            !handed_on_.incidents.empty();
    if (is_refused) {
      incident_ = handed_on_.incidents.back();
      ++incident_.revision;
      return place(used().size());
    }
    if (exit_code == kExitBadInput || launch_.log.orderly_exit_code) return {};

    note_incident();
    if (incident_.kind == Incident::Kind::bad_data) return give_up("the data is at fault");
    if (!launch_.saves) return give_up("the run has --no-save");
    if (state_.launch == 1 && !launch_.log.saved_update && incident_.hosts.empty())
      return give_up("it had not begun to train, and no host is at fault");
    if (incident_.failures > launch_.restart_limit) {
      return give_up(fmt::format("{} with no progress between, and WEFT_RESTARTS is {}",
                                 count_of(incident_.failures, "failure"), launch_.restart_limit));
    }
    if (launch_.time_is_up) return launch_.may_requeue ? requeue("its time is up") : give_up("it was asked to stop");
    return place(0);
  }

 private:
  Hosts hosts_where(const std::function<bool(const std::string&)>& is_wanted) const {
    Hosts names;
    for (const HostRanks& host : launch_.hosts) {
      if (is_wanted(host.name)) names.push_back(host.name);
    }
    return names;
  }

  Hosts used() const {
    return hosts_where([&](const std::string& host) { return !has(launch_.state.left_out, host); });
  }

  // Ranks know a host by its own name, and the script perhaps by another.
  bool is_suspect(const std::string& host) const {
    const auto answer = launch_.log.answers.find(host);
    return std::ranges::any_of(incident_.hosts, [&](const std::string& suspect) {
      return is_same_host(suspect, host) || (answer != launch_.log.answers.end() && suspect == answer->second);
    });
  }

  bool is_usable(const std::string& host) const {
    return launch_.log.answers.contains(host) && !has(state_.unfit, host);
  }

  bool is_trusted(const std::string& host) const {
    const auto count = state_.incidents_by_host.find(host);
    return !has(state_.suspects, host) &&
           (count == state_.incidents_by_host.end() || count->second < kTooManyIncidents);
  }

  void note_incident() {
    incident_ = diagnose(launch_.log, used(), launch_.own_host);
    if (incident_.time == 0) incident_.time = launch_.time;
    if (incident_.launch.empty()) incident_.launch = state_.launch_id();
    incident_.id = fatal_id(incident_.launch);
    ++incident_.revision;
    count_failures();
    state_.suspects = hosts_where([&](const std::string& host) { return is_suspect(host); });
    for (const std::string& host : state_.suspects) {
      ++state_.incidents_by_host[host];
      if (incident_.kind == Incident::Kind::wrong_computation) state_.unfit.push_back(host);
    }
  }

  // Only a later checkpoint that is not in doubt is progress.
  void count_failures() {
    Incident before;
    for (const Incident& known : handed_on_.incidents.empty() ? launch_.earlier : handed_on_.incidents) {
      if (known.id == fatal_id(known.launch) && known.id != incident_.id) before = known;
    }
    const int64_t saved = launch_.log.saved_update.value_or(before.saved_update);
    incident_.saved_update = std::min(saved, incident_.sound_update.value_or(saved));
    incident_.failures = incident_.saved_update > before.saved_update ? 1 : before.failures + 1;
  }

  // On more hosts than `too_few`, and the more trusted the better. A new job is better than a host under suspicion.
  Decision place(size_t too_few) {
    const auto will_do = [&](const Hosts& hosts) {
      return hosts.size() > too_few && (!launch_.needs_all_ranks || hosts.size() == launch_.hosts.size());
    };
    if (launch_.hosts.empty() && incident_.hosts.empty()) return start_again({});
    const Hosts trusted = hosts_where([&](const std::string& host) { return is_usable(host) && is_trusted(host); });
    if (will_do(trusted)) return start_again(trusted);

    const char* obstacle = launch_.hosts.empty()     ? "the script cannot choose its hosts"
                           : launch_.needs_all_ranks ? "fewer replicas would change a run with the flags for slow links"
                           : too_few > 0             ? "the run does not fit the other hosts"
                                                     : "no sound host is left";
    if (launch_.may_requeue) return requeue(obstacle);
    if (launch_.hosts.empty() && incident_.kind != Incident::Kind::wrong_computation) return start_again({});
    const Hosts usable = hosts_where([&](const std::string& host) { return is_usable(host); });
    Hosts unsuspected = usable;
    std::erase_if(unsuspected, [&](const std::string& host) { return has(state_.suspects, host); });
    if (will_do(unsuspected)) return start_again(unsuspected);
    return will_do(usable) ? start_again(usable) : give_up(obstacle);
  }

  Decision start_again(const Hosts& hosts) {
    state_.left_out = hosts_where([&](const std::string& host) { return !has(hosts, host); });
    incident_.action = state_.left_out.empty() ? "started again on all hosts"
                                               : "started again without " + join(state_.left_out, " and ");
    if (state_.launch == 1) {
      state_.first_ranks = launch_.log.ranks;
      state_.threads = launch_.log.threads;
      state_.allocated_hosts = static_cast<int>(launch_.hosts.size());
    }
    ++state_.launch;
    state_.seconds = launch_.script_seconds;
    std::vector<Incident>& incidents = handed_on_.incidents;
    std::erase_if(incidents, [&](const Incident& known) { return known.id == incident_.id; });
    incidents.push_back(incident_);
    while (incidents.size() > kIncidentsHandedOn ||
           (incidents.size() > 1 && handed_on_.lines().size() > kBytesHandedOn))
      incidents.erase(incidents.begin());
    state_.record = handed_on_.lines();

    Decision decision{.step = Step::start_again, .incident = incident_, .state = state_};
    std::ranges::copy_if(launch_.hosts, std::back_inserter(decision.hosts),
                         [&](const HostRanks& host) { return has(hosts, host.name); });
    return decision;
  }

  Decision requeue(const std::string& reason) {
    incident_.action = "requeued, since " + reason;
    // A script whose own host is cut off has no word on the others.
    const bool is_cut_off = incident_.kind == Incident::Kind::lost_host && incident_.hosts == Hosts{launch_.own_host};
    const Hosts exclude = hosts_where([&](const std::string& host) {
      return !is_trusted(host) || has(state_.unfit, host) || (!is_usable(host) && !is_cut_off);
    });
    return {.step = Step::requeue, .exclude = exclude, .incident = incident_};
  }

  // The user's next job gets a count of its own.
  Decision give_up(const std::string& reason) {
    incident_.action = "not started again: " + reason;
    incident_.failures = 0;
    return {.incident = incident_};
  }

  const FailedLaunch& launch_;
  ScriptState state_;
  Record handed_on_;
  Incident incident_;
};

}  // namespace

std::vector<HostRanks> parse_hosts(const std::string& names, const std::string& ranks) {
  if (names.empty()) return {};
  std::vector<HostRanks> hosts;
  for (const std::string& name : split(names, ',')) hosts.push_back({name});
  const std::regex form(R"((\d{1,6})(?:\(x(\d{1,6})\))?)");
  size_t next = 0;
  for (const std::string& entry : split(ranks, ',')) {
    std::smatch parts;
    if (!std::regex_match(entry, parts, form)) throw InputError("'{}' is not a list of ranks like 4(x2),2.", ranks);
    for (int copies = parts[2].matched ? std::stoi(parts[2]) : 1; copies > 0; --copies, ++next) {
      if (next < hosts.size()) hosts[next].ranks = std::stoi(parts[1]);
    }
  }
  if (next != hosts.size()) throw InputError("'{}' does not give one count of ranks for each of {}.", ranks, names);
  return hosts;
}

Decision decide_restart(const FailedLaunch& launch) {
  return Decider(launch).decide();
}

}  // namespace weft
