#include "comm/abort.hpp"

#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <mutex>

#include "comm/world.hpp"

namespace weft {
namespace {

std::mutex words_mutex;
std::string words;

struct Place {
  int rank = 0;
  int size = 1;
};

Place place_in_job() {
  int started = 0;
  int finished = 0;
  MPI_Initialized(&started);
  MPI_Finalized(&finished);
  Place place;
  if (started != 0 && finished == 0) {
    MPI_Comm_rank(MPI_COMM_WORLD, &place.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &place.size);
  }
  return place;
}

[[noreturn]] void report_uncaught() {
  std::string message = "an internal error ended the program.";
  int exit_code = kExitFailure;
  try {
    if (const std::exception_ptr error = std::current_exception()) std::rethrow_exception(error);
  } catch (const InputError& error) {
    message = error.what();
    exit_code = kExitBadInput;
  } catch (const std::bad_alloc&) {
    message = "out of memory. Use a smaller --batch-size or --max-tokens, or a larger --shard-size.";
  } catch (const std::exception& error) {
    message = error.what();
  }
  const Place place = place_in_job();
  abort_job(place.size > 1 ? fmt::format("rank {} ({}): {}", place.rank, host_name(), message) : message, exit_code);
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

void abort_job(const std::string& message, int exit_code) {
  // The write or the abort may block, on a full pipe or a cut link. Nor is the log used: a stuck thread may hold it.
  std::signal(SIGALRM, SIG_DFL);
  alarm(5);
  const std::string text = fmt::format("weft: {}{}\n", message, last_words());
  [[maybe_unused]] const ssize_t written = ::write(STDERR_FILENO, text.data(), text.size());
  if (place_in_job().size > 1) MPI_Abort(MPI_COMM_WORLD, exit_code);
  std::_Exit(exit_code);
}

void abort_on_uncaught_errors() {
  std::set_terminate(report_uncaught);
}

}  // namespace weft
