#pragma once

#include <string>

// Ending the whole job from one rank. Any thread may call these.
namespace weft {

inline constexpr int kExitFailure = 1;
inline constexpr int kExitBadInput = 2;
inline constexpr int kExitStopped = 75;
inline constexpr int kExitFault = 76;  // a rank is faulty, and nothing was saved

// Prints the message and ends every rank, or at least this one if MPI does not answer.
[[noreturn]] void abort_job(const std::string& message, int exit_code);

// The same in two steps, for a rank that lets others speak in between. After the first the process has five seconds.
void announce_failure(const std::string& message, int exit_code);
[[noreturn]] void end_job();

// Adds the message to $TMPDIR/weft-UID.log, since the output of a host that is cut off reaches nobody.
void record_on_this_host(const std::string& message);

// A sentence to follow any such message: where the last checkpoint is.
void set_last_words(const std::string& text);
std::string last_words();

// From now on an exception that nothing catches names this rank and ends the job. It does so before the stack unwinds,
// so no buffer is freed while MPI still writes to it, and no destructor waits for other ranks.
void abort_on_uncaught_errors();

// For every rank of a job that has ended in order, just before MPI_Finalize. Where the launcher could lose the exit
// code, or MPI_Finalize hangs, the job is ended with that code. So it may not return.
void secure_exit_code(int exit_code);

}  // namespace weft
