#include "health/stop_vote.hpp"

#include <unistd.h>

#include <atomic>
#include <csignal>

#include "comm/mpi.hpp"
#include "core/activity.hpp"
#include "core/output.hpp"
#include "health/script_state.hpp"

namespace weft {
namespace {

std::atomic<int> received_signal = 0;
const Stopwatch process_age;

// UCX, which an MPICH may be linked to, takes HUP for its debug log as it is loaded. So what the process inherited is
// noted before any library starts, and put back before main().
struct sigaction inherited_hangup;

void note_inherited_hangup() {
  sigaction(SIGHUP, nullptr, &inherited_hangup);
}
[[gnu::used, gnu::section(".preinit_array")]] constexpr auto kBeforeLibraries = &note_inherited_hangup;

[[gnu::constructor]] void restore_inherited_hangup() {
  sigaction(SIGHUP, &inherited_hangup, nullptr);
}

void note_signal(int number) {
  if (received_signal.exchange(number) == SIGINT && number == SIGINT) _exit(128 + SIGINT);
}

const char* signal_name(int number) {
  if (number == SIGUSR1) return "SIGUSR1";
  if (number == SIGHUP) return "SIGHUP";
  return number == SIGTERM ? "SIGTERM" : "SIGINT";
}

}  // namespace

void catch_stop_signals() {
  struct sigaction action{};
  action.sa_handler = note_signal;
  action.sa_flags = SA_RESTART;
  for (const int number : {SIGUSR1, SIGTERM, SIGINT}) sigaction(number, &action, nullptr);
  if (inherited_hangup.sa_handler != SIG_IGN) sigaction(SIGHUP, &action, nullptr);
  outlive_outputs();
}

struct StopVote::Ballot {
  int64_t votes = 0;
  MPI_Request request = MPI_REQUEST_NULL;
};

StopVote::StopVote(const World& world, double limit_seconds)
    : world_(world),
      voters_(world.all().duplicate()),
      limit_seconds_(limit_seconds),
      ballot_(std::make_unique<Ballot>()) {}

StopVote::~StopVote() = default;

bool StopVote::wanted() const {
  const double seconds = script_state().seconds + process_age.seconds();
  return requested_ || received_signal != 0 || (limit_seconds_ > 0 && seconds >= limit_seconds_);
}

bool StopVote::agreed() {
  withdraw();
  return voters_.any(wanted());
}

bool StopVote::agreed_lazily() {
  withdraw();
  if (ballot_->votes > 0) return true;
  ballot_->votes = wanted() ? 1 : 0;
  check_mpi(MPI_Iallreduce(MPI_IN_PLACE, &ballot_->votes, 1, MPI_INT64_T, MPI_SUM, voters_.handle(), &ballot_->request),
            "MPI_Iallreduce");
  return false;
}

void StopVote::withdraw() {
  wait_for(ballot_->request);
}

std::string StopVote::reason() const {
  const int number = received_signal;
  const int first = voters_.first_rank_with(number != 0);
  if (first == world_.size()) return "--stop-time-hours";
  return voters_.broadcast(fmt::format("{} on {}", signal_name(number), world_.name_of(first)), first);
}

}  // namespace weft
