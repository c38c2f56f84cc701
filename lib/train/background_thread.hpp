#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>
#include <utility>

#include "core/activity.hpp"

namespace weft {

// Runs one task at a time beside training. An exception that leaves a task ends the job.
class BackgroundThread {
 public:
  // Only when it is not busy.
  void start(std::function<void()> task) {
    const std::lock_guard lock(mutex_);
    task_ = std::move(task);
    changed_.notify_all();
  }

  bool is_busy() const {
    const std::lock_guard lock(mutex_);
    return task_ != nullptr;
  }

  void wait() {
    const activity::WaitingForBackground waiting;
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return task_ == nullptr; });
  }

 private:
  void run(const std::stop_token& stop) {
    activity::enter_background();
    std::unique_lock lock(mutex_);
    while (changed_.wait(lock, stop, [this] { return task_ != nullptr; })) {
      lock.unlock();
      task_();
      lock.lock();
      task_ = nullptr;
      changed_.notify_all();
    }
  }

  mutable std::mutex mutex_;
  std::condition_variable_any changed_;
  std::function<void()> task_;
  std::jthread thread_{[this](const std::stop_token& stop) { run(stop); }};
};

}  // namespace weft
