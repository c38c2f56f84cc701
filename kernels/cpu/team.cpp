#include "kernels/cpu/team.hpp"

#include <omp.h>

#include <exception>

#include "core/activity.hpp"
#include "kernels/cpu/memory.hpp"

namespace weft::cpu {
namespace {

constexpr int64_t kWorkPerThread = 8192;
constexpr int64_t kFloatBytes = sizeof(float);

}  // namespace

int64_t Team::bytes_for(int64_t floats) const {
  return threads_ * round_up(floats * kFloatBytes, kBufferAlignment);
}

void Team::reserve(int64_t floats) {
  if (floats <= floats_) return;
  scratch_ = allocate_host(bytes_for(floats));
  floats_ = bytes_for(floats) / threads_ / kFloatBytes;
}

int Team::workers_for(int64_t work) const {
  return static_cast<int>(std::clamp<int64_t>(work / kWorkPerThread, 1, threads_));
}

int Team::run(int64_t work, const void* body, void (*call)(const void*, Worker)) {
  const int count = workers_for(work);
  int tasks = 0;
  std::exception_ptr failure;
  // The team keeps one size, since libgomp ends the threads that a smaller team leaves over. The loop keeps the
  // division of work, and so the bits, even if OpenMP grants fewer threads.
#pragma omp parallel for num_threads(count > 1 ? threads_ : 1) schedule(static, 1) reduction(+ : tasks)
  for (int index = 0; index < count; ++index) {
    omp_set_num_threads(1);  // for oneDNN, and only until the region ends
    try {
      call(body, {index, count, scratch(index), &tasks});
    } catch (...) {
#pragma omp critical(weft_team_failure)
      failure = std::current_exception();
    }
  }
  last_width_ = std::min(tasks, count);
  if (failure) std::rethrow_exception(failure);
  activity::tick();
  return count;
}

}  // namespace weft::cpu
