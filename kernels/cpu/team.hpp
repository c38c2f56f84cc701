#pragma once

#include <atomic>

#include "kernels/device.hpp"

namespace weft::cpu {

// Part `index` of [0, total) cut into `parts` at multiples of `grain`.
constexpr Range cut(int64_t total, int64_t parts, int64_t index, int64_t grain = 1) {
  const int64_t grains = ceil_div(total, grain);
  return {std::min(total, grains * index / parts * grain), std::min(total, grains * (index + 1) / parts * grain)};
}

// Calls body(part) on near-equal parts of `range`, none longer than `most`, which is a multiple of `grain`.
template <class Body>
void for_each_part(Range range, int64_t most, int64_t grain, const Body& body) {
  const int64_t parts = ceil_div(range.size(), most);
  for (int64_t i = 0; i < parts; ++i) {
    const Range part = cut(range.size(), parts, i, grain);
    body(Range{range.begin + part.begin, range.begin + part.end});
  }
}

// Flat tensors are cut at multiples of this, so that threads share no cache line.
inline constexpr int64_t kLineGrain = 64;

// One thread's part in an op.
struct Worker {
  int index = 0;
  int count = 1;
  float* scratch = nullptr;  // its own, aligned for any vector
  int* tasks = nullptr;      // that it has taken

  Range share(int64_t total, int64_t grain = 1) const {
    const Range mine = cut(total, count, index, grain);
    if (!mine.empty()) ++*tasks;
    return mine;
  }
};

// Deals out items of unequal cost, whose results must not depend on who computes them.
class WorkQueue {
 public:
  explicit WorkQueue(int64_t items) : items_(items) {}

  // Calls body(item) for each that this worker gets.
  template <class Body>
  void work(Worker worker, const Body& body) {
    for (int64_t item = 0; (item = next_.fetch_add(1, std::memory_order_relaxed)) < items_; ++*worker.tasks) body(item);
  }

 private:
  int64_t items_;
  std::atomic<int64_t> next_ = 0;
};

// The device's threads and their scratch memory.
class Team {
 public:
  explicit Team(int threads) : threads_(threads) {}

  int threads() const { return threads_; }

  // Gives each thread at least this much scratch memory. Contents are lost if it grows.
  void reserve(int64_t floats);
  int64_t bytes_for(int64_t floats) const;
  float* scratch(int index) const { return reinterpret_cast<float*>(scratch_.get()) + index * floats_; }

  // All threads, or fewer if `work`, in rough units of one element loaded and stored, would not repay waking them.
  int workers_for(int64_t work) const;

  // How many threads the last run had tasks for.
  int last_width() const { return last_width_; }

  // Calls body(Worker) once for each worker, in parallel, and returns their number. Ticks the activity counter.
  template <class Body>
  int run(int64_t work, const Body& body) {
    return run(work, &body, [](const void* erased, Worker worker) { (*static_cast<const Body*>(erased))(worker); });
  }

 private:
  int run(int64_t work, const void* body, void (*call)(const void*, Worker));

  int threads_;
  int last_width_ = 0;
  int64_t floats_ = 0;
  Buffer scratch_;
};

}  // namespace weft::cpu
