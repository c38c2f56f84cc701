#pragma once

#include <optional>
#include <vector>

#include "batch/batch_plan.hpp"

namespace weft {

// A plan of sentence pairs that are sorted by length. They are batched once, by fairseq's rule, and each epoch takes
// the batches in a new order. That rule counts padding, which Weft does not compute, so batches differ in cost.
class PairPlan : public BatchPlan {
 public:
  int64_t size() const final { return std::ssize(starts_) - 1; }
  void load(MicroBatch& batch, int64_t epoch, int64_t index) const final;
  void load_share(MicroBatch& batch, int64_t epoch, int64_t index, Range update) const final;

 protected:
  struct Lengths {
    int64_t source = 0;
    int64_t target = 0;
  };
  struct DropoutKeys {
    uint64_t source;
    uint64_t target;
  };

  explicit PairPlan(const BatchOptions& options) : options_(options) {}

  // Call it once lengths_of() answers for so many pairs.
  void form_batches(int64_t pairs);

  // The most that the pair has in any epoch.
  virtual Lengths lengths_of(int64_t pair) const = 0;
  virtual void append(MicroBatch& batch, int64_t pair, int64_t epoch, DropoutKeys keys) const = 0;

  BatchOptions options_;

 private:
  Range pairs_of(int64_t epoch, int64_t index) const;
  DropoutKeys keys_of(int64_t epoch) const;
  std::optional<std::vector<int64_t>> deal(int64_t epoch, int64_t index, Range update) const;

  std::vector<int64_t> starts_;  // batch b is the pairs [starts_[b], starts_[b + 1])
};

}  // namespace weft
