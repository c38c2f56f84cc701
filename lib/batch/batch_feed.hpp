#pragma once

#include <condition_variable>
#include <exception>
#include <mutex>
#include <optional>
#include <thread>

#include "batch/batch_plan.hpp"

namespace weft {

struct BatchPlace {
  int64_t epoch = 1;
  int64_t index = 0;
  Range update;  // in training, the micro-batches that it may exchange samples with

  friend bool operator==(BatchPlace, BatchPlace) = default;
};

// Reads a plan's micro-batches one ahead of their use, on a thread of its own.
//
// A micro-batch that cannot be read comes out empty, and the error is kept. The rank can then finish the collectives
// that the others expect of it before the job stops.
class BatchFeed {
 public:
  explicit BatchFeed(const BatchPlan& plan);

  // The micro-batch at `place`, or an empty one for no place; valid until the next call. `next` is a hint.
  const MicroBatch& take(std::optional<BatchPlace> place, std::optional<BatchPlace> next);

  const BatchPlan& plan() const { return plan_; }
  bool failed() const { return error_ != nullptr; }
  void rethrow() const {
    if (error_) std::rethrow_exception(error_);
  }

 private:
  void read_ahead(const std::stop_token& stop);
  void request(std::unique_lock<std::mutex>& lock, BatchPlace place);

  const BatchPlan& plan_;
  const MicroBatch none_;
  MicroBatch current_;
  std::exception_ptr error_;

  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::optional<BatchPlace> requested_;
  bool reading_ = false;  // while set, the two below belong to the thread
  MicroBatch ahead_;
  std::exception_ptr ahead_error_;
  std::jthread thread_;
};

}  // namespace weft
