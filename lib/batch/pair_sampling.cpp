#include "batch/pair_sampling.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "batch/batching.hpp"
#include "batch/pair_plan.hpp"
#include "batch/sentence_pairs.hpp"
#include "core/activity.hpp"
#include "core/hash.hpp"
#include "core/resources.hpp"
#include "core/text.hpp"

namespace weft {
namespace {

constexpr double kMostGrowth = 1.5;
constexpr int64_t kMostSamples = INT32_MAX;  // of one pair, so that a product of two counts fits in 64 bits

// A place in a micro-batch. It is filled from a few neighbours among one pair's sorted sentences, and has room for the
// longest of them. So micro-batches are formed once, although their sentences change.
struct Slot {
  int32_t pair;
  int32_t number;  // among the pair's samples
  int32_t source_length;
  int32_t target_length;
};

class MixedTranslationPlan final : public PairPlan {
 public:
  MixedTranslationPlan(std::vector<SentencePairs> pairs, std::vector<int64_t> samples, const BatchOptions& options)
      : PairPlan(options), pairs_(std::move(pairs)), samples_(std::move(samples)) {
    slots_.reserve(std::reduce(samples_.begin(), samples_.end()));
    for (int32_t pair = 0; pair < std::ssize(pairs_); ++pair) add_slots(pair);
    sort_slots();
    form_batches(std::ssize(slots_));
  }

 private:
  Lengths lengths_of(int64_t pair) const override { return {slots_[pair].source_length, slots_[pair].target_length}; }

  void append(MicroBatch& batch, int64_t pair, int64_t epoch, DropoutKeys keys) const override {
    const Slot& slot = slots_[pair];
    const int64_t count = pairs_[slot.pair].size();
    const int64_t phase = (epoch - 1) % count * (samples_[slot.pair] % count) % count;
    pairs_[slot.pair].append(batch, sentence_of(slot, phase), start_token_, keyed_random(keys.source, name_of(slot)),
                             keyed_random(keys.target, name_of(slot)));
  }

  static uint64_t name_of(const Slot& slot) { return static_cast<uint64_t>(slot.pair) << 32 | slot.number; }

  // Whole passes over the pair come first. The samples that are left over are spaced evenly, and each epoch moves them
  // on by one sentence. `phase` is below the number of sentences.
  int64_t sentence_of(const Slot& slot, int64_t phase) const {
    const int64_t count = pairs_[slot.pair].size();
    const int64_t left_over = samples_[slot.pair] % count;
    const int64_t place = slot.number % count;
    return slot.number < samples_[slot.pair] - left_over ? place : (place * count + phase) / left_over;
  }

  void add_slots(int32_t pair) {
    const SentencePairs& sentences = pairs_[pair];
    skipped_ += sentences.skipped();
    for (int32_t number = 0; number < samples_[pair]; ++number) {
      Slot& slot = slots_.emplace_back(Slot{pair, number, 0, 0});
      for (int64_t i = sentence_of(slot, 0), last = sentence_of(slot, sentences.size() - 1); i <= last; ++i) {
        slot.source_length = std::max(slot.source_length, sentences.source_length(i));
        slot.target_length = std::max(slot.target_length, sentences.target_length(i));
      }
    }
    activity::tick();
  }

  // No two slots compare equal, so the order is the same with any standard library.
  void sort_slots() {
    const uint64_t key = stream_key(options_, RandomStream::ties, 1);
    uint64_t comparisons = 0;
    std::sort(slots_.begin(), slots_.end(), [&](const Slot& a, const Slot& b) {
      if (++comparisons % (1U << 20) == 0) activity::tick();
      if (a.source_length != b.source_length) return a.source_length < b.source_length;
      if (a.target_length != b.target_length) return a.target_length < b.target_length;
      return keyed_random(key, name_of(a)) < keyed_random(key, name_of(b));
    });
  }

  std::vector<SentencePairs> pairs_;
  std::vector<int64_t> samples_;
  std::vector<Slot> slots_;
};

}  // namespace

std::vector<int64_t> samples_per_epoch(const std::vector<int64_t>& sentences, const PairSampling& sampling) {
  if (sampling.method == PairSampling::Method::concat) return sentences;
  const auto largest = static_cast<double>(std::ranges::max(sentences));
  const double power = sampling.method == PairSampling::Method::uniform ? 0 : 1 / sampling.temperature;
  const auto weight = [&](int64_t count) { return std::pow(static_cast<double>(count) / largest, power); };
  double weights = 0;
  for (const int64_t count : sentences) weights += weight(count);
  const auto all = static_cast<double>(std::reduce(sentences.begin(), sentences.end()));
  const double total = sampling.virtual_data_size ? static_cast<double>(*sampling.virtual_data_size)
                                                  : std::min(weights * largest, kMostGrowth * all);
  std::vector<int64_t> samples(sentences.size());
  std::ranges::transform(sentences, samples.begin(), [&](int64_t count) {
    return std::max<int64_t>(std::llround(total * weight(count) / weights), 1);
  });
  return samples;
}

MixedPlan plan_mixed_translation(std::span<const ParallelCorpus* const> pairs, const BatchOptions& options,
                                 const PairSampling& sampling) {
  check_batch_options(options);
  MixedPlan mixed;
  std::vector<SentencePairs> sorted;
  sorted.reserve(pairs.size());
  for (const ParallelCorpus* pair : pairs) mixed.sentences.push_back(sorted.emplace_back(*pair, options).size());
  mixed.samples = samples_per_epoch(mixed.sentences, sampling);
  const char* cure = sampling.virtual_data_size ? "Lower --virtual-data-size." : "Use fewer.";
  const int64_t samples = std::reduce(mixed.samples.begin(), mixed.samples.end());
  if (const int64_t bytes = samples * int64_t{sizeof(Slot)}; bytes > memory_limit()) {
    throw InputError("an epoch of {} samples takes {} in each rank, and this host has {}. {}", format_count(samples),
                     format_bytes(bytes), format_bytes(memory_limit()), cure);
  }
  if (std::max(std::ranges::max(mixed.sentences), std::ranges::max(mixed.samples)) > kMostSamples)
    throw InputError("a pair of languages has more than 2^31 - 1 sentences, or samples in an epoch. {}", cure);
  mixed.plan = std::make_unique<MixedTranslationPlan>(std::move(sorted), mixed.samples, options);
  return mixed;
}

}  // namespace weft
