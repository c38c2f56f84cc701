#include "kernels/cuda/timeline.hpp"

namespace weft {

Timeline::Timeline(Priority priority) {
  int lowest = 0;
  int highest = 0;
  check_cuda(cudaDeviceGetStreamPriorityRange(&lowest, &highest), "cudaDeviceGetStreamPriorityRange");
  cudaStream_t stream = nullptr;
  check_cuda(
      cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, priority == Priority::high ? highest : lowest),
      "cudaStreamCreateWithPriority");
  stream_ = decltype(stream_)(stream);
}

int64_t Timeline::mark() {
  if (spare_.empty()) {
    cudaEvent_t event = nullptr;
    check_cuda(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "cudaEventCreateWithFlags");
    spare_.emplace_back(event);
  }
  check_cuda(cudaEventRecord(spare_.back().get(), stream()), "cudaEventRecord");
  pending_.push_back(std::move(spare_.back()));
  spare_.pop_back();
  return marked();
}

// A wait binds to the event's present recording, so the event may be used again before the wait is over.
void Timeline::follow(const Timeline& other, int64_t mark) {
  if (mark <= other.passed_) return;
  check_cuda(cudaStreamWaitEvent(stream(), other.pending_.at(mark - other.passed_ - 1).get(), cudaEventWaitDefault),
             "cudaStreamWaitEvent");
}

bool Timeline::reached(int64_t mark) {
  if (mark <= passed_) return true;
  if (!check_ready(cudaEventQuery(pending_.at(mark - passed_ - 1).get()), "work on the GPU")) return false;
  for (; passed_ < mark; ++passed_) {
    spare_.push_back(std::move(pending_.front()));
    pending_.pop_front();
  }
  return true;
}

int64_t Timeline::poll() {
  while (!pending_.empty() && reached(passed_ + 1)) {
  }
  return passed_;
}

}  // namespace weft
