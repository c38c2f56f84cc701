#pragma once

#include <utility>
#include <vector>

#include "core/numbers.hpp"

// What a checkpoint records so that the run can go back behind it, and then take the same way again.
namespace weft {

// The stretch of a run in which its options and its data have stayed the same. Only that can be trained again.
struct Course {
  int64_t turns = 0;  // the launches that have changed either, or followed a request
  int64_t since = 0;  // the work at the last of them

  // The requests with which the stretch began.
  int64_t skip_updates = 0;
  bool reset_optimizer = false;
  bool reset_dataloader = false;
  bool reset_meters = false;
};

// The micro-batches of one update, or of several in a row.
struct BatchSpan {
  int64_t work = 0;  // that the run has once it has applied the first
  int64_t epoch = 1;
  int64_t begin = 0;
  int64_t last_epoch = 1;
  int64_t end = 0;             // in the last epoch
  bool repeats_alike = false;  // in an audit

  static BatchSpan of(int64_t work, int64_t epoch, Range batches) {
    return {work, epoch, batches.begin, epoch, batches.end};
  }

  std::pair<int64_t, int64_t> start() const { return {epoch, begin}; }
  bool contains(const BatchSpan& update) const {
    return start() <= update.start() && update.start() < std::pair(last_epoch, end);
  }
  friend bool operator==(const BatchSpan&, const BatchSpan&) = default;
};

// The updates that may have harmed the weights, should the run diverge now. Each list has the oldest first.
struct Suspects {
  std::vector<BatchSpan> latest;
  std::vector<BatchSpan> onsets;  // of spikes
  std::vector<BatchSpan> before_onsets;
};

// What --on-divergence rewind has decided. It holds for the whole course, so it is kept when the run goes back.
struct Rewinds {
  std::vector<BatchSpan> not_finite;  // passed over on the spot
  std::vector<BatchSpan> blamed;      // passed over by going back
  int64_t returns = 0;

  // Until the run is sound beyond this work, the last of `blamed` is on trial. 0 if none is.
  int64_t trial_until = 0;
  std::vector<BatchSpan> untried;  // the next first

  bool empty() const { return not_finite.empty() && blamed.empty(); }
  int64_t count() const { return returns + std::ssize(not_finite); }
};

}  // namespace weft
