#include "core/output.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <atomic>
#include <climits>
#include <condition_variable>
#include <csignal>
#include <cstdlib>
#include <deque>
#include <mutex>
#include <thread>
#include <vector>

#include "core/io_error.hpp"
#include "core/log.hpp"

namespace weft {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;
using Lock = std::unique_lock<std::mutex>;

constexpr auto kBehindAfter = 250ms;
constexpr auto kStuckAfter = 5s;  // in one call of the sink
constexpr double kExitSeconds = 30;
constexpr size_t kQueueBytes = 512 << 10;

std::atomic<bool> uses_threads = false;

}  // namespace

struct Output::State {
  std::string name;
  std::unique_ptr<Sink> sink;

  std::mutex mutex;  // for all below; the thread does not hold it while it calls the sink
  std::condition_variable changed;
  std::deque<std::string> queue;  // an empty record only opens the sink
  size_t queued_bytes = 0;
  int64_t accepted = 0;  // records, of which `finished` have been written or have failed
  int64_t finished = 0;
  Clock::time_point call_began;
  std::optional<IoError> failure;  // of the latest call
  bool has_thread = false;
  bool behind = false;
  bool closed = false;

  int64_t lost = 0;  // records, since the last recovery that was told
  std::string cause;
  bool losing = false;
  bool loss_told = false;

  bool is_idle() const { return finished == accepted; }

  void lose(int64_t records, std::string why) {
    lost += records;
    cause = std::move(why);
    losing = true;
  }

  std::string stuck_message() const { return fmt::format("{} is blocked.", name); }

  // False if the sink is stuck, or the deadline has passed.
  template <class Condition>
  bool wait_while_it_moves(Lock& lock, const Condition& done, Clock::time_point deadline = Clock::time_point::max()) {
    while (!done()) {
      const Clock::time_point limit = std::min(deadline, call_began + kStuckAfter);
      if (Clock::now() >= limit) return false;
      changed.wait_until(lock, limit);
    }
    return true;
  }

  // Whole records, and no more than a pipe takes in one piece, so that they do not mix with those of other writers.
  void write_batch(Lock& lock) {
    std::string batch;
    int64_t records = 0;
    for (; !queue.empty() && (records == 0 || batch.size() + queue.front().size() <= PIPE_BUF); ++records) {
      batch += queue.front();
      queue.pop_front();
    }
    std::optional<IoError> error;
    call_began = Clock::now();
    if (has_thread) lock.unlock();
    try {
      sink->open();
      if (!batch.empty()) sink->write(batch);
    } catch (const IoError& thrown) {
      error = thrown;
    }
    if (!lock.owns_lock()) lock.lock();
    call_began = Clock::now();
    queued_bytes -= batch.size();
    finished += records;
    failure = error;
    if (error && !batch.empty()) lose(records, error->what());
    if (!error && is_idle()) losing = false;
    if (is_idle()) behind = false;
    changed.notify_all();
  }

  void run() {
    // Handlers belong on other threads, and the signals that a failed write raises must end nothing.
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, nullptr);
    Lock lock(mutex);
    while (!closed || !queue.empty()) {
      if (queue.empty()) {
        changed.wait(lock);
      } else {
        write_batch(lock);
      }
    }
    const std::unique_ptr<Sink> last = std::move(sink);
    lock.unlock();  // closing a file can block too
  }
};

namespace {

using SharedState = std::shared_ptr<Output::State>;

// The outputs that have had a thread. It is never destroyed, since threads may log while the process exits.
struct Registry {
  std::mutex mutex;
  std::vector<SharedState> states;
};

Registry& registry() {
  static auto* const instance = new Registry;
  return *instance;
}

std::vector<SharedState> threaded_outputs() {
  const Lock lock(registry().mutex);
  return registry().states;
}

void enqueue(const SharedState& state, Lock& lock, std::string_view record) {
  if (uses_threads && !state->has_thread) {
    std::thread([state] { state->run(); }).detach();
    state->has_thread = true;
    const Lock registry_lock(registry().mutex);
    registry().states.push_back(state);
  }
  if (state->is_idle()) state->call_began = Clock::now();
  state->queue.emplace_back(record);
  state->queued_bytes += record.size();
  ++state->accepted;
  if (!state->has_thread) state->write_batch(lock);
  state->changed.notify_all();
}

void finish_outputs() {
  for (const SharedState& state : threaded_outputs()) {
    const Lock lock(state->mutex);
    if (state->is_idle()) continue;
    state->sink->make_room();
    state->call_began = std::max(state->call_began, Clock::now() - kStuckAfter + 1s);  // a second to use the room
  }
  flush_outputs(kExitSeconds);
  for (const SharedState& state : threaded_outputs()) {
    Lock lock(state->mutex);
    const bool is_untold = !state->is_idle() || (state->lost > 0 && !state->loss_told);
    lock.unlock();
    if (is_untold) log::alert(fmt::format("not everything could be written to {}.", state->name));
  }
}

}  // namespace

void outlive_outputs() {
  if (uses_threads.exchange(true)) return;
  // A standard stream that is closed would give its number, and with it the log, to the next file that is opened.
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (::fcntl(stream, F_GETFD) < 0) ::open("/dev/null", O_RDWR);
  }
  // Libraries write to those streams too. Unlike SIG_IGN, a handler is not passed on to programs that this one starts.
  struct sigaction action{};
  action.sa_handler = [](int) {};
  action.sa_flags = SA_RESTART;
  sigaction(SIGPIPE, &action, nullptr);
  std::atexit(finish_outputs);
}

void flush_outputs(double seconds) {
  const Clock::time_point deadline = Clock::now() + std::chrono::milliseconds(static_cast<int64_t>(seconds * 1000));
  for (const SharedState& state : threaded_outputs()) {
    Lock lock(state->mutex);
    state->wait_while_it_moves(lock, [&] { return state->is_idle(); }, deadline);
  }
}

Output::Output(std::string name, std::unique_ptr<Sink> sink) : state_(std::make_shared<State>()) {
  state_->name = std::move(name);
  state_->sink = std::move(sink);
}

Output::~Output() {
  const Lock lock(state_->mutex);
  state_->closed = true;
  state_->changed.notify_all();
}

void Output::open() {
  State& state = *state_;
  try {
    const bool answered = retry_io([&] {
      Lock lock(state.mutex);
      enqueue(state_, lock, "");
      state.behind = !state.changed.wait_for(lock, 2s, [&] { return state.is_idle(); });
      if (!state.behind && state.failure) throw IoError(*state.failure);
      return !state.behind;
    });
    if (!answered) log::warn("{} is slow to open. The run goes on without waiting for it.", state.name);
  } catch (const IoError& error) {
    if (!uses_threads || !may_pass(error.code())) throw;
    log::warn("{} The run goes on, and tries again at each write.", error.what());
  }
}

void Output::write(std::string_view record) {
  State& state = *state_;
  Lock lock(state.mutex);
  if (!state.wait_while_it_moves(lock, [&] { return state.queued_bytes < kQueueBytes; }))
    return state.lose(1, state.stuck_message());
  enqueue(state_, lock, record);
  const int64_t mine = state.accepted;
  if (!state.behind && !state.changed.wait_for(lock, kBehindAfter, [&] { return state.finished >= mine; }))
    state.behind = true;
}

bool Output::is_behind() const {
  const Lock lock(state_->mutex);
  return state_->behind;
}

std::optional<Output::News> Output::take_news() {
  State& state = *state_;
  const Lock lock(state.mutex);
  if (state.lost == 0 || (state.losing && state.loss_told)) return std::nullopt;
  state.loss_told = state.losing;
  if (state.losing) return News{fmt::format("{} The run goes on, but what it writes there is lost.", state.cause)};
  const int64_t lost = std::exchange(state.lost, 0);
  return News{fmt::format("{} works again, but {} of its lines were lost.", state.name, lost), true};
}

}  // namespace weft
