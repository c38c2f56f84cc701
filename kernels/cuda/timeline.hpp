#pragma once

#include <deque>
#include <vector>

#include "core/handle.hpp"
#include "core/numbers.hpp"
#include "kernels/cuda/check.hpp"

namespace weft {

// A stream, with numbered marks that other streams can wait for and that tell the host how far it has got.
class Timeline {
 public:
  enum class Priority { normal, high };
  explicit Timeline(Priority priority);

  cudaStream_t stream() const { return stream_.get(); }

  // Marks the end of the work queued so far. Marks count from 1.
  int64_t mark();
  int64_t marked() const { return passed_ + std::ssize(pending_); }

  // Work queued after this call follows that mark of `other`.
  void follow(const Timeline& other, int64_t mark);

  // The last mark known to have been passed. Only reached() and poll() ask the GPU.
  int64_t passed() const { return passed_; }
  bool reached(int64_t mark);
  int64_t poll();

 private:
  using Event = Handle<cudaEvent_t, cudaEventDestroy>;

  Handle<cudaStream_t, cudaStreamDestroy> stream_;
  int64_t passed_ = 0;
  std::deque<Event> pending_;  // the marks after passed_
  std::vector<Event> spare_;
};

}  // namespace weft
