#include "health/abort.hpp"

#include <fcntl.h>
#include <fmt/chrono.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <mutex>
#include <thread>

#include "comm/mpi.hpp"
#include "comm/mpi_family.hpp"
#include "comm/world.hpp"
#include "core/output.hpp"
#include "health/recorder.hpp"

namespace weft {
namespace {

std::mutex words_mutex;
std::string words;
std::atomic<int> failure_code = 0;

// In one call, so that the lines of several ranks do not mix.
void write_whole(int file, const std::string& text) {
  [[maybe_unused]] const ssize_t written = ::write(file, text.data(), text.size());
}

// Hydra drops what it has not yet read when a rank aborts.
void let_launcher_read(int pipe) {
  struct stat status{};
  if (fstat(pipe, &status) != 0 || !S_ISFIFO(status.st_mode)) return;
  int unread = 0;
  for (int tries = 0; tries < 100 && ioctl(pipe, FIONREAD, &unread) == 0 && unread > 0; ++tries)
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
}

// Before MPICH 4.1, Hydra takes 0 for the exit code of any rank to which it has passed a signal. It keeps an abort's.
#if defined(MPICH_NUMVERSION) && MPICH_NUMVERSION < 40100000
constexpr bool kHydraForgetsExitCodes = true;
#else
constexpr bool kHydraForgetsExitCodes = false;
#endif

// This rank's connection to Hydra, or -1 under another launcher.
int hydra_connection() {
  const char* connection = std::getenv("PMI_FD");
  if (connection == nullptr || std::getenv("MPI_LOCALNRANKS") == nullptr || is_open_mpi()) return -1;
  return static_cast<int>(std::strtol(connection, nullptr, 10));
}

// In PMI-1's own words, since MPI_Abort sends nothing for a job of one rank, and reports a failure for a job that
// stopped.
[[noreturn]] void abort_through(int hydra, int exit_code) {
  let_launcher_read(STDOUT_FILENO);
  let_launcher_read(STDERR_FILENO);
  write_whole(hydra, fmt::format("cmd=abort exitcode={}\n", exit_code));
  std::this_thread::sleep_for(std::chrono::seconds(2));  // until Hydra kills it, so that no other rank sees it go
  std::_Exit(exit_code);
}

struct PlaceInJob {
  int rank = 0;
  int size = 1;
};

PlaceInJob place_in_job() {
  int started = 0;
  int finished = 0;
  MPI_Initialized(&started);
  MPI_Finalized(&finished);
  PlaceInJob place;
  if (started != 0 && finished == 0) {
    MPI_Comm_rank(MPI_COMM_WORLD, &place.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &place.size);
  }
  return place;
}

[[noreturn]] void report_uncaught() {
  std::string message = "an internal error ended the program.";
  int exit_code = kExitFailure;
  std::optional<Incident> fault;
  try {
    if (const std::exception_ptr error = std::current_exception()) std::rethrow_exception(error);
  } catch (const InputError& error) {
    message = error.what();
    exit_code = kExitBadInput;
  } catch (const FaultError& error) {
    message = error.what();
    exit_code = kExitFault;
    fault = error.incident();
  } catch (const std::bad_alloc&) {
    message = "out of memory. Use a smaller --batch-size or --max-tokens, or a larger --shard-size.";
  } catch (const std::exception& error) {
    message = error.what();
  }
  const PlaceInJob place = place_in_job();
  // A transport's error is seen by those who wait for a dead rank, so it says nothing against this one.
  const bool is_of_transport = message.starts_with("MPI_") || message.starts_with("NCCL ");
  if (place.size > 1) message = fmt::format("rank {} ({}): {}", place.rank, host_name(), message);
  announce_failure(message, exit_code);
  if (fault) {
    tell_script(*fault);
  } else if (exit_code == kExitFailure) {
    report_alone(is_of_transport ? Incident{.cause = message}
                                 : Incident{.ranks = {place.rank}, .hosts = {host_name()}, .cause = message});
  }
  end_job();
}

}  // namespace

void set_last_words(const std::string& text) {
  const std::lock_guard lock(words_mutex);
  words = text;
}

std::string last_words() {
  const std::lock_guard lock(words_mutex);
  return words.empty() ? "" : "\n      " + words;
}

void announce_failure(const std::string& message, int exit_code) {
  // The write or the abort may block, on a full pipe or a cut link. Nor is the log used: a stuck thread may hold it.
  if (int none = 0; failure_code.compare_exchange_strong(none, exit_code)) {
    std::signal(SIGALRM, [](int) { std::_Exit(failure_code); });
    alarm(5);
    flush_outputs(1);
  }
  write_whole(STDERR_FILENO, fmt::format("weft: {}{}\n", message, last_words()));
}

void end_job() {
  if (place_in_job().size > 1) {
    let_launcher_read(STDERR_FILENO);
    MPI_Abort(MPI_COMM_WORLD, failure_code);
  }
  if (const int hydra = hydra_connection(); kHydraForgetsExitCodes && hydra >= 0) abort_through(hydra, failure_code);
  std::_Exit(failure_code);
}

void secure_exit_code(int exit_code) {
  const PlaceInJob place = place_in_job();
  const int hydra = hydra_connection();
  const bool speaks = hydra >= 0 && place.rank == 0;
  const auto leave = [=] {
    std::fflush(stdout);
    flush_outputs(5);
    if (speaks) abort_through(hydra, exit_code);
    std::_Exit(exit_code);
  };
  if (kHydraForgetsExitCodes && speaks && exit_code != 0) leave();

  // Over UCX's TCP, a rank in MPICH's MPI_Finalize can wait for ever for a peer that has stopped reading. All work is
  // done by then. Hydra would count a rank that left without it as failed, so there the others wait for rank 0.
  if (place.size == 1 || !is_mpich_over_ucx()) return;
  std::thread([leave, patience = std::chrono::seconds(hydra >= 0 && !speaks ? 30 : 2)] {
    std::this_thread::sleep_for(patience);
    int finished = 0;
    MPI_Finalized(&finished);
    if (finished == 0) leave();
  }).detach();
}

void abort_job(const std::string& message, int exit_code) {
  announce_failure(message, exit_code);
  end_job();
}

void record_on_this_host(const std::string& message) {
  const char* folder = std::getenv("TMPDIR");
  const std::string path = fmt::format("{}/weft-{}.log", folder != nullptr ? folder : "/tmp", geteuid());
  const int file = ::open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0600);
  if (file < 0) return;
  // The folder is open to all, so the file might be another user's.
  if (struct stat status{}; fstat(file, &status) == 0 && status.st_uid == geteuid() && status.st_nlink == 1) {
    const std::time_t now = std::time(nullptr);
    std::tm local{};
    localtime_r(&now, &local);
    write_whole(file, fmt::format("{:%F %T} | process {} | {}\n", local, getpid(), message));
  }
  ::close(file);
}

void abort_on_uncaught_errors() {
  std::set_terminate(report_uncaught);
}

}  // namespace weft
