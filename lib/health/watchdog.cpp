#include "health/watchdog.hpp"

#include <unistd.h>

#include <csignal>

#include "core/log.hpp"
#include "health/abort.hpp"
#include "health/heartbeat.hpp"
#include "health/interfaces.hpp"
#include "health/launch_check.hpp"
#include "health/recorder.hpp"

namespace weft {
namespace {

using namespace std::chrono_literals;

// A longer gap between two looks means that this process was suspended, most likely with the whole job.
constexpr double kLongestGap = 0.5;

// Lets a message that names a rank come before the one that cannot.
constexpr double kGrace = 5;

// On several hosts, the seconds by which a rank that can name the silent one speaks before the others, and for which
// each then waits, so that all have spoken before the launcher kills them.
constexpr double kHeadStart = 1;
constexpr double kLinger = 2.5;

// Seconds after which the first messages count as late, and as lost.
constexpr double kLateContact = 5;
constexpr double kLostContact = 15;

std::string describe(const activity::Snapshot& activity) {
  std::string text = phase_name(activity.phase);
  if (activity.detail[0] != '\0') text += fmt::format(" of {}", activity.detail.data());
  return activity.update > 0 ? fmt::format("{}, update {}", text, activity.update) : text;
}

// Its cause is the message's first line.
Incident stuck(const std::string& message, const activity::Snapshot& activity) {
  return {.kind = Incident::Kind::stuck_rank,
          .update = activity.update > 0 ? std::optional(activity.update) : std::nullopt,
          .cause = message.substr(0, message.find('\n'))};
}

Incident blaming(int rank, const World& world, Incident incident) {
  incident.ranks = {rank};
  incident.hosts = {world.host_of(rank)};
  incident.witness = world.host_of(world.rank());
  return incident;
}

[[noreturn]] void abort_for(const Incident& incident, const std::string& message) {
  announce_failure(message, kExitFailure);
  report_alone(incident);
  end_job();
}

}  // namespace

Watchdog::Watchdog(double timeout_seconds) : timeout_(timeout_seconds) {
  if (timeout_ > 0) thread_ = std::jthread([this](const std::stop_token& stop) { run(stop); });
}

Watchdog::~Watchdog() = default;

void Watchdog::await_contact(bool impatient) {
  const std::lock_guard lock(mutex_);
  contact_ = Contact::awaited;
  impatient_ = impatient;
  ages_.own_progress = 0;
}

void Watchdog::watch(const World& world) {
  // A rank with another setting would leave a gap in the ring.
  const double shortest = world.all().reduced(timeout_, Communicator::Op::min);
  const Communicator ring = world.all().duplicate();
  const std::lock_guard lock(mutex_);
  contact_ = Contact::not_awaited;
  if (shortest <= 0) return;
  world_ = &world;
  heartbeat_ = std::make_unique<Heartbeat>(ring);
  ages_ = {.beat = timeout_};
}

void Watchdog::leave() {
  const activity::Waiting waiting;
  std::unique_lock lock(mutex_);
  if (!heartbeat_) return;
  leaving_ = true;
  changed_.notify_all();
  changed_.wait(lock, [this] { return heartbeat_->finished(); });
  const std::unique_ptr<Heartbeat> finished = std::move(heartbeat_);
  lock.unlock();  // freeing the communicator is collective, so the timer must run meanwhile
}

void Watchdog::run(const std::stop_token& stop) {
  // MpiSession holds USR1 back from MPI's handler, so this thread must not take it either.
  sigset_t usr1;
  sigemptyset(&usr1);
  sigaddset(&usr1, SIGUSR1);
  pthread_sigmask(SIG_BLOCK, &usr1, nullptr);

  std::unique_lock lock(mutex_);
  uint64_t progress = 0;
  for (Stopwatch gap; !stop.stop_requested();) {
    const bool was_leaving = leaving_;
    changed_.wait_for(lock, stop, leaving_ && heartbeat_ ? 1ms : 100ms, [&] { return leaving_ != was_leaving; });
    const double elapsed = std::min(std::exchange(gap, {}).seconds(), kLongestGap);
    for (double* age : {&ages_.own_progress, &ages_.heard, &ages_.any_progress, &ages_.beat, &ages_.census})
      *age += elapsed;

    const activity::Snapshot mine = activity::snapshot();
    if (std::exchange(progress, mine.progress) != mine.progress || (mine.waiting && heartbeat_)) ages_.own_progress = 0;
    if (heartbeat_) exchange(mine);
    judge(mine);
  }
}

void Watchdog::exchange(const activity::Snapshot& mine) {
  if (leaving_ || ages_.beat >= std::min(1.0, timeout_ / 8)) {
    heartbeat_->beat(mine, leaving_);
    ages_.beat = 0;
  }
  const Heartbeat::News news = heartbeat_->poll();
  if (news.heard) ages_.heard = 0;
  if (news.counted) ages_.census = 0;
  if (news.progressed) ages_.any_progress = 0;
  if (heartbeat_->finished()) changed_.notify_all();
}

void Watchdog::judge_first_contact() {
  const bool lost = ages_.own_progress > (impatient_ ? std::min(kLostContact, timeout_) : timeout_);
  if (!lost && (contact_ == Contact::late || ages_.own_progress < kLateContact)) return;
  contact_ = Contact::late;
  const std::string message =
      fmt::format("process {} ({}) has waited {:.0f} s for its first messages.\n      {}", getpid(), host_name(),
                  ages_.own_progress, advice_on_no_contact(network_interfaces()));
  if (lost) abort_job(message, kExitFailure);
  if (is_first_process()) log::alert(message);
}

void Watchdog::give_up(const std::string& message, const std::optional<Incident>& incident) {
  announce_failure(message, kExitFailure);
  if (world_->node_count() > 1) record_on_this_host(message);
  if (incident) report_alone(*incident);
  if (world_->node_count() == 1) end_job();
  if (!given_up_) given_up_.emplace();
}

void Watchdog::judge(const activity::Snapshot& mine) {
  if (given_up_ && given_up_->seconds() > kLinger) end_job();
  if (contact_ != Contact::not_awaited) return judge_first_contact();
  if (ages_.own_progress > timeout_) {
    const std::string who =
        heartbeat_ ? world_->name_of(world_->rank()) : fmt::format("process {} ({})", getpid(), host_name());
    const char* advice = heartbeat_ ? "If that work is just slow, raise --heartbeat-timeout."
                                    : "Another rank may have stopped, or the hosts cannot reach each other.";
    const std::string message =
        fmt::format("{} has made no progress for {:g} s, in {}.\n      {}", who, timeout_, describe(mine), advice);
    abort_for(heartbeat_ ? blaming(world_->rank(), *world_, stuck(message, mine)) : stuck(message, mine), message);
  }
  if (heartbeat_) judge_others(mine);
}

void Watchdog::judge_others(const activity::Snapshot& mine) {
  if (ages_.heard > timeout_ && !std::exchange(named_silent_rank_, true)) {
    const std::string message = fmt::format(
        "{} has been silent for {:g} s, last in {}.\n      It has stopped, or its link is down, so {} "
        "ends the job.",
        world_->name_of(heartbeat_->watched_rank()), timeout_, describe(heartbeat_->watched()),
        world_->name_of(world_->rank()));
    give_up(message, blaming(heartbeat_->watched_rank(), *world_, stuck(message, heartbeat_->watched())));
  }
  if (given_up_) return;
  if (ages_.census > timeout_ + kHeadStart && world_->node_count() > 1) {
    return give_up(
        fmt::format("{} lost touch with part of the job {:g} s ago, in {}: a rank has stopped, or a link is down.",
                    world_->name_of(world_->rank()), timeout_ + kHeadStart, describe(mine)));
  }
  if (ages_.any_progress > timeout_ + kGrace && world_->is_root()) {
    const std::string message = fmt::format(
        "all ranks have waited for each other for {:g} s; rank 0 is in {}.\n      A link or a device "
        "may have failed.",
        timeout_ + kGrace, describe(mine));
    abort_for(stuck(message, mine), message);
  }
}

}  // namespace weft
