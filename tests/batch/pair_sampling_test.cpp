#include "batch/pair_sampling.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>
#include <set>

#include "support/files.hpp"

namespace weft {
namespace {

using Method = PairSampling::Method;
using testing::ElementsAre;

constexpr int32_t kEos = INT32_MAX;
constexpr int32_t kFirstLanguage = 1'000'000;

// A sentence is its own number, repeated, and the end token.
class NumberedSentences final : public Corpus {
 public:
  NumberedSentences(int64_t count, std::mt19937& random) {
    for (int32_t sentence = 0; sentence < count; ++sentence) {
      ids_.insert(ids_.end(), 1 + random() % 9, sentence);
      ids_.push_back(kEos);
      offsets_.push_back(std::ssize(ids_));
    }
    info_ = {.path = "train.h5", .tokens = offsets_.back(), .documents = count};
    info_.vocabulary.eos_id = kEos;
  }
  const CorpusInfo& info() const override { return info_; }
  void read_tokens(int64_t first, std::span<int32_t> ids) const override {
    std::copy_n(ids_.begin() + first, ids.size(), ids.begin());
  }
  void read_offsets(int64_t first, std::span<int64_t> offsets) const override {
    std::copy_n(offsets_.begin() + first, offsets.size(), offsets.begin());
  }

 private:
  std::vector<int32_t> ids_;
  std::vector<int64_t> offsets_{0};
  CorpusInfo info_;
};

// Pairs of these sizes, whose targets begin with the token of their language. It counts what the micro-batches hold.
struct Mixture {
  Mixture(const std::vector<int64_t>& sizes, const PairSampling& sampling, std::mt19937& random)
      : corpora(sizes.size()) {
    std::vector<const ParallelCorpus*> pairs;
    for (size_t pair = 0; pair < sizes.size(); ++pair) {
      corpora[pair].source = std::make_unique<NumberedSentences>(sizes[pair], random);
      corpora[pair].target = std::make_unique<NumberedSentences>(sizes[pair], random);
      corpora[pair].target_opening = kFirstLanguage + static_cast<int32_t>(pair);
      pairs.push_back(&corpora[pair]);
      times_seen.emplace_back(sizes[pair]);
    }
    plan = plan_mixed_translation(pairs, {.max_tokens = 200}, sampling).plan;
  }

  void count(const MicroBatch& batch) {
    EXPECT_LE(std::ssize(batch.source), plan->limits().tokens);
    EXPECT_LE(std::ssize(batch.targets), plan->limits().tokens);
    EXPECT_LE(batch.sequences(), plan->limits().sequences);
    for (int64_t s = 0; s < batch.sequences(); ++s) {
      const int32_t first = batch.offsets[s];
      EXPECT_LE(batch.offsets[s + 1] - first, plan->limits().length);
      EXPECT_EQ(batch.targets[first + 1], batch.source[batch.source_offsets[s]]);
      ++times_seen.at(batch.targets[first] - kFirstLanguage).at(batch.targets[first + 1]);
    }
  }

  void run_epoch(int64_t epoch) {
    MicroBatch batch;
    for (int64_t index = 0; index < plan->size(); ++index) {
      plan->load(batch, epoch, index);
      count(batch);
    }
  }

  double share_of(size_t pair) const {
    const auto sum = [](const std::vector<double>& times) { return std::reduce(times.begin(), times.end()); };
    return sum(times_seen[pair]) / std::transform_reduce(times_seen.begin(), times_seen.end(), 0.0, std::plus(), sum);
  }

  std::vector<ParallelCorpus> corpora;
  std::unique_ptr<BatchPlan> plan;
  std::vector<std::vector<double>> times_seen;  // by pair and sentence
};

TEST(PairSampling, AnEpochHasFairseqsSize) {
  EXPECT_THAT(samples_per_epoch({900, 100}, {}), ElementsAre(900, 100));
  EXPECT_THAT(samples_per_epoch({900, 100}, {Method::temperature, 2}), ElementsAre(900, 300));
  EXPECT_THAT(samples_per_epoch({900, 100}, {Method::uniform}), ElementsAre(750, 750));  // 1.5 times all the data
  EXPECT_THAT(samples_per_epoch({900, 100}, {Method::temperature, 2, 200}), ElementsAre(150, 50));
}

TEST(PairSampling, EachPairsShareIsWithinOnePercentOfTheTemperatures) {
  std::mt19937 random(1);
  for (const double temperature : {1.0, 1.5, 2.0, 5.0, 100.0}) {
    std::vector<int64_t> sizes(2 + random() % 3);
    for (int64_t& size : sizes) size = 60 + static_cast<int64_t>(random() % 3000);
    const auto weight = [&](int64_t size) { return std::pow(static_cast<double>(size), 1 / temperature); };
    const double weights = std::transform_reduce(sizes.begin(), sizes.end(), 0.0, std::plus(), weight);
    Mixture mixture(sizes, {Method::temperature, temperature}, random);
    mixture.run_epoch(1);
    for (size_t pair = 0; pair < sizes.size(); ++pair)
      EXPECT_NEAR(mixture.share_of(pair) / (weight(sizes[pair]) / weights), 1, 0.01) << temperature;
  }
}

// Whether a pair is seen many times in an epoch, or only in part.
TEST(PairSampling, APairsSentencesComeEquallyOftenAndKeepToTheLimits) {
  std::mt19937 random(2);
  for (int trial = 0; trial < 20; ++trial) {
    const auto up_to = [&](unsigned most) { return 1 + static_cast<int64_t>(random() % most); };
    Mixture mixture({up_to(300), up_to(30), up_to(100)}, {Method::temperature, 3, up_to(500)}, random);
    for (int64_t epoch = 1; epoch <= 7; ++epoch) {
      mixture.run_epoch(epoch);
      for (const std::vector<double>& times : mixture.times_seen)
        ASSERT_LE(std::ranges::max(times) - std::ranges::min(times), 1) << trial << " " << epoch;
    }
  }
}

TEST(PairSampling, AMicroBatchMixesThePairsAndARepeatHasItsOwnDropout) {
  std::mt19937 random(3);
  const Mixture mixture({5, 2}, {Method::uniform, 1, 16}, random);
  ASSERT_EQ(mixture.plan->size(), 1);
  MicroBatch batch;
  mixture.plan->load(batch, 1, 0);
  for (const int32_t language : {kFirstLanguage, kFirstLanguage + 1})
    EXPECT_EQ(std::ranges::count(batch.targets, language), 8);
  EXPECT_EQ(std::set(batch.dropout_keys.begin(), batch.dropout_keys.end()).size(), batch.targets.size());
}

// Each sentence's ids and dropout keys, on both sides.
void collect_sentences(const MicroBatch& batch, std::multiset<std::vector<int64_t>>& sentences) {
  for (int64_t s = 0; s < batch.sequences(); ++s) {
    std::vector<int64_t> all;
    for (int64_t i = batch.offsets[s]; i < batch.offsets[s + 1]; ++i)
      all.insert(all.end(), {batch.inputs[i], batch.targets[i], batch.dropout_keys[i]});
    for (int64_t i = batch.source_offsets[s]; i < batch.source_offsets[s + 1]; ++i)
      all.insert(all.end(), {batch.source[i], batch.source_dropout_keys[i]});
    sentences.insert(all);
  }
}

TEST(PairShares, AnUpdateKeepsItsSentencesAndItsLimits) {
  std::mt19937 random(11);
  for (int trial = 0; trial < 200; ++trial) {
    Mixture mixture({1 + static_cast<int64_t>(random() % 900), 40}, {.method = Method::uniform}, random);
    if (trial % 2 == 0) {
      const auto most_tokens = static_cast<int64_t>(11 + random() % 200);
      mixture.plan = plan_translation(mixture.corpora[0], {.max_tokens = most_tokens});
    }
    const BatchPlan& plan = *mixture.plan;
    const auto first = static_cast<int64_t>(random() % plan.size());
    const Range update{first, std::min(first + 1 + static_cast<int64_t>(random() % 40), plan.size())};
    std::multiset<std::vector<int64_t>> batched, shared;
    MicroBatch batch;
    for (int64_t index = update.begin; index < update.end; ++index) {
      plan.load(batch, 1 + trial, index);
      collect_sentences(batch, batched);
      plan.load_share(batch, 1 + trial, index, update);
      collect_sentences(batch, shared);
      mixture.count(batch);
      EXPECT_GT(batch.sequences(), 0);
    }
    ASSERT_EQ(shared, batched) << trial;
  }
}

// The share of an epoch that ranks would wait, if time went by target tokens.
TEST(PairShares, RanksGetAlmostEqualWork) {
  std::mt19937 random(12);
  const Mixture mixture({30'000}, {}, random);
  const auto plan = plan_translation(mixture.corpora[0], {.max_tokens = 1000});
  for (const int64_t ranks : {2, 3, 16}) {
    const auto waiting = [&](bool shared) {
      double worked = 0;
      double taken = 0;
      MicroBatch batch;
      for (int64_t first = 0; first + ranks <= plan->size(); first += ranks) {
        int64_t most = 0;
        for (int64_t index = first; index < first + ranks; ++index) {
          plan->load_share(batch, 1, index, shared ? Range{first, first + ranks} : Range{});
          worked += static_cast<double>(batch.tokens());
          most = std::max(most, batch.tokens());
        }
        taken += static_cast<double>(most * ranks);
      }
      return 1 - worked / taken;
    };
    EXPECT_GT(waiting(false), 0.1) << ranks;
    EXPECT_LT(waiting(true), 0.01) << ranks;
  }
}

}  // namespace
}  // namespace weft
