#include "batch/pair_plan.hpp"

#include <algorithm>

#include "batch/batching.hpp"

namespace weft {

void PairPlan::form_batches(int64_t pairs) {
  const auto source = [&](int64_t pair) { return lengths_of(pair).source; };
  const auto target = [&](int64_t pair) { return lengths_of(pair).target; };
  const auto padded = [&](int64_t pair) { return std::max(source(pair), target(pair)); };
  starts_ = batch_starts(pairs, padded, options_);
  raise_limits(limits_, starts_, source);
  raise_limits(limits_, starts_, target);
  check_batch_limits(limits_);
}

Range PairPlan::pairs_of(int64_t epoch, int64_t index) const {
  const int64_t chosen = shuffled(options_, index, size(), epoch);
  return {starts_[chosen], starts_[chosen + 1]};
}

PairPlan::DropoutKeys PairPlan::keys_of(int64_t epoch) const {
  return {stream_key(options_, RandomStream::source_dropout, epoch),
          stream_key(options_, RandomStream::dropout, epoch)};
}

void PairPlan::load(MicroBatch& batch, int64_t epoch, int64_t index) const {
  begin_batch(batch, index, size());
  const Range pairs = pairs_of(epoch, index);
  const DropoutKeys keys = keys_of(epoch);
  for (int64_t pair = pairs.begin; pair < pairs.end; ++pair) append(batch, pair, epoch, keys);
}

// The update's pairs go to its micro-batches like cards, from the longest to the shortest, and back and forth. Gives
// this one's, or nothing if any would outgrow the limits. Every rank comes to the same answer on that.
std::optional<std::vector<int64_t>> PairPlan::deal(int64_t epoch, int64_t index, Range update) const {
  std::vector<Range> batches;
  for (int64_t other = update.begin; other < update.end; ++other) batches.push_back(pairs_of(epoch, other));
  std::ranges::sort(batches, std::greater(), &Range::begin);
  const int64_t hands = update.size();
  std::vector<Lengths> held(hands);
  std::vector<int64_t> mine;
  int64_t dealt = 0;
  for (const Range pairs : batches) {
    for (int64_t pair = pairs.end - 1; pair >= pairs.begin; --pair, ++dealt) {
      const int64_t hand = dealt / hands % 2 == 0 ? dealt % hands : hands - 1 - dealt % hands;
      const Lengths lengths = lengths_of(pair);
      held[hand].source += lengths.source;
      held[hand].target += lengths.target;
      if (std::max(held[hand].source, held[hand].target) > limits_.tokens) return {};
      if (hand == index - update.begin) mine.push_back(pair);
    }
  }
  return mine;
}

void PairPlan::load_share(MicroBatch& batch, int64_t epoch, int64_t index, Range update) const {
  const std::optional<std::vector<int64_t>> pairs = update.size() > 1 ? deal(epoch, index, update) : std::nullopt;
  if (!pairs) return load(batch, epoch, index);
  begin_batch(batch, index, size());
  const DropoutKeys keys = keys_of(epoch);
  for (const int64_t pair : *pairs) append(batch, pair, epoch, keys);
}

}  // namespace weft
