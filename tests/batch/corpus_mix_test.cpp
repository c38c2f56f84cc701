// Several corpora in one run, by --data-weights.

#include "batch/corpus_mix.hpp"

#include <deque>
#include <numeric>
#include <random>

#include "support/files.hpp"

namespace weft {
namespace {

constexpr int32_t kIdsOfACorpus = 1 << 24;
constexpr std::array kModes{BreakMode::none, BreakMode::complete, BreakMode::complete_doc, BreakMode::eos};

// A token's id tells its corpus and its place. In conversations, the second half of each document is scored.
class Numbered final : public Corpus {
 public:
  Numbered(int number, int64_t documents, int64_t longest, bool has_scored = false) : first_(number * kIdsOfACorpus) {
    std::mt19937 random(number);
    for (int64_t document = 0; document < documents; ++document) {
      const int64_t length = 2 + static_cast<int64_t>(random() % (longest - 1));
      offsets_.push_back(offsets_.back() + length);
      marks_.resize(marks_.size() + length / 2, 0);
      marks_.resize(offsets_.back(), 1);
    }
    info_ = {.path = "train.h5",
             .tokens = offsets_.back(),
             .documents = documents,
             .vocabulary = {.eos_id = INT32_MAX},
             .digest = 100 + static_cast<uint64_t>(number),
             .has_scored = has_scored};
  }
  const CorpusInfo& info() const override { return info_; }
  void read_tokens(int64_t first, std::span<int32_t> ids) const override {
    std::iota(ids.begin(), ids.end(), first_ + static_cast<int32_t>(first));
  }
  void read_offsets(int64_t first, std::span<int64_t> out) const override {
    std::copy_n(offsets_.begin() + first, out.size(), out.begin());
  }
  void read_scored(int64_t first, std::span<uint8_t> out) const override {
    std::copy_n(marks_.begin() + first, out.size(), out.begin());
  }

  // The ids that count in the loss.
  std::vector<int32_t> counted() const {
    std::vector<int32_t> ids;
    for (int32_t token = 0; token < info_.tokens; ++token) {
      if (!info_.has_scored || marks_[token] == 1) ids.push_back(first_ + token);
    }
    return ids;
  }

 private:
  int32_t first_;
  std::vector<int64_t> offsets_{0};
  std::vector<uint8_t> marks_;
  CorpusInfo info_;
};

// What a run has read. It checks each micro-batch against the plan's limits.
struct Reading {
  struct Sequence {
    int corpus;
    int64_t tokens;
  };
  std::vector<Sequence> sequences;
  std::array<std::vector<int32_t>, 8> ids;  // that count in the loss, by corpus
  int64_t batches = 0;

  BatchPlace next(const CorpusMix& mix) const { return {1 + batches / mix.size(), batches % mix.size()}; }

  void read(const CorpusMix& mix, int64_t count) {
    MicroBatch batch;
    for (const int64_t end = batches + count; batches < end; ++batches) {
      mix.load(batch, next(mix).epoch, next(mix).index);
      ASSERT_GT(batch.tokens(), 0);
      ASSERT_LE(batch.tokens(), mix.limits().tokens);
      ASSERT_LE(batch.sequences(), mix.limits().sequences);
      ASSERT_EQ(std::ssize(batch.loss_weights), mix.limits().has_loss_weights ? batch.tokens() : 0);
      std::vector<int64_t> by_corpus(mix.corpora());
      for (int64_t s = 0; s < batch.sequences(); ++s) {
        ASSERT_LE(batch.offsets[s + 1] - batch.offsets[s], mix.limits().length);
        Sequence& sequence = sequences.emplace_back(Sequence{batch.targets[batch.offsets[s]] / kIdsOfACorpus, 0});
        for (int64_t token = batch.offsets[s]; token < batch.offsets[s + 1]; ++token) {
          if (!batch.loss_weights.empty() && batch.loss_weights[token] == 0) continue;
          ids[sequence.corpus].push_back(batch.targets[token]);
          ++sequence.tokens;
        }
        by_corpus.at(sequence.corpus) += sequence.tokens;
      }
      ASSERT_EQ(batch.tokens_by_corpus, by_corpus);
    }
  }

  // The furthest that the corpus's share is from this one, over any 1,000 sequences from `first` on.
  double worst_error(int corpus, double share, size_t first = 0) const {
    constexpr size_t kWindow = 1000;
    EXPECT_GT(sequences.size(), first + kWindow);
    double own = 0;
    double all = 0;
    double worst = 0;
    const auto add = [&](const Sequence& sequence, double sign) {
      all += sign * static_cast<double>(sequence.tokens);
      if (sequence.corpus == corpus) own += sign * static_cast<double>(sequence.tokens);
    };
    for (size_t s = first; s < sequences.size(); ++s) {
      add(sequences[s], 1);
      if (s >= first + kWindow) add(sequences[s - kWindow], -1);
      if (s + 1 >= first + kWindow) worst = std::max(worst, std::abs(own / all - share));
    }
    return worst;
  }

  // Each of the corpus's epochs has each of its tokens once.
  void expect_whole_epochs(int number, const Numbered& corpus) const {
    const std::vector<int32_t> all = corpus.counted();
    for (std::span<const int32_t> rest = ids[number]; !rest.empty();) {
      std::vector<int32_t> epoch(rest.begin(), rest.begin() + std::min(std::ssize(all), std::ssize(rest)));
      rest = rest.subspan(epoch.size());
      std::ranges::sort(epoch);
      ASSERT_TRUE(std::ranges::includes(all, epoch)) << "corpus " << number;
    }
  }
};

TEST(CorpusMix, EachCorpusHasItsShareOfAnyThousandSamplesAndWholeEpochs) {
  for (unsigned seed = 0; seed < 32; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    BatchOptions options{.break_mode = kModes.at(seed % 4), .tokens_per_sample = 12, .seed = seed};
    if (seed / 4 % 4 > 1) options.isolate_documents = seed / 4 % 2 == 0;
    if (random() % 2 == 0) options.max_tokens = 24 + static_cast<int64_t>(random() % 200);
    if (options.max_tokens == 0 || random() % 2 == 0) options.batch_size = 1 + static_cast<int64_t>(random() % 64);

    std::deque<Numbered> corpora;
    std::vector<CorpusMix::Member> members;
    double sum = 0;
    for (int number = 0, count = 2 + static_cast<int>(random() % 6); number < count; ++number) {
      // The second is a thousandth the size of the first.
      const int64_t documents = number == 0 ? 3000 : (number == 1 ? 3 : 1 + static_cast<int64_t>(random() % 300));
      const int64_t longest = 6 + static_cast<int64_t>(random() % 18);
      corpora.emplace_back(number, documents, longest, seed >= 16 && random() % 2 == 0);
      sum += members.emplace_back(CorpusMix::Member{&corpora.back(), 1 + static_cast<double>(random() % 100)}).weight;
    }
    const CorpusMix mix(members, options);
    Reading reading;
    while (reading.sequences.size() < 2500 && !HasFatalFailure()) reading.read(mix, 1);
    for (int number = 0; number < std::ssize(members); ++number) {
      EXPECT_LT(reading.worst_error(number, members[number].weight / sum), 0.01) << "corpus " << number;
      reading.expect_whole_epochs(number, corpora[number]);
    }
  }
}

class TwoCorpora : public testing::Test {
 protected:
  CorpusMix mix(double first, double second) const { return {{{&large_, first}, {&small_, second}}, options_}; }

  Numbered large_{0, 2000, 20};
  Numbered small_{1, 40, 20, true};
  BatchOptions options_{.tokens_per_sample = 16, .max_tokens = 64};
};

TEST_F(TwoCorpora, ARareCorpusIsNeverAWholeSampleBehind) {
  Reading reading;
  reading.read(mix(999, 1), 1500);
  const auto rare = static_cast<double>(reading.ids[1].size());
  EXPECT_NEAR(rare, static_cast<double>(reading.ids[0].size()) / 999, 16);
  EXPECT_GT(rare, 50);
}

TEST_F(TwoCorpora, TheOrderIsNewInEachEpochAndWithEachSeed) {
  Reading first;
  first.read(mix(1, 1), 40);
  const auto tokens = std::ssize(small_.counted());
  const std::vector<int32_t>& ids = first.ids[1];
  ASSERT_GE(std::ssize(ids), 2 * tokens);
  EXPECT_FALSE(std::equal(ids.begin(), ids.begin() + tokens, ids.begin() + tokens));
  options_.seed = 2;
  Reading second;
  second.read(mix(1, 1), 40);
  EXPECT_NE(first.ids[0], second.ids[0]);
}

TEST_F(TwoCorpora, AMicroBatchIsTheSameWhateverWasLoadedBeforeAndAcrossAResume) {
  const CorpusMix whole = mix(3, 2);
  const CorpusMix sparse = mix(3, 2);
  std::mt19937 random(1);
  for (int trial = 0; trial < 20; ++trial) {
    const BatchPlace saved{1 + trial % 2, trial == 0 ? whole.size() : static_cast<int64_t>(random() % 300)};
    const BatchPlace next = trial == 0 ? BatchPlace{2, 3} : BatchPlace{saved.epoch, saved.index + 3};
    CorpusMix resumed = mix(30, 20);
    resumed.resume(saved, whole.places_before(saved));
    CorpusMix skipping = mix(3, 2);
    skipping.resume(next, whole.places_before(saved), 3);
    MicroBatch expected;
    for (int64_t index = 0; index <= next.index; ++index) whole.load(expected, next.epoch, index);
    for (const CorpusMix* other : std::array<const CorpusMix*, 3>{&sparse, &resumed, &skipping}) {
      MicroBatch batch;
      other->load(batch, next.epoch, next.index);
      EXPECT_EQ(batch.targets, expected.targets);
      EXPECT_EQ(batch.dropout_keys, expected.dropout_keys);
      EXPECT_EQ(other->places_before(next), whole.places_before(next));
    }
  }
}

// Through other weights, sizes and lists of corpora, each corpus gives what it would have given in one run.
TEST_F(TwoCorpora, NewWeightsCarryOnFromEachCorpussPlace) {
  Reading unbroken;
  unbroken.read(mix(1, 1), 2500);

  Reading reading;
  std::vector<CorpusPlace> places;
  const auto go_on = [&](const std::vector<CorpusMix::Member>& members, int64_t batches) {
    CorpusMix stage(members, options_);
    stage.resume(reading.next(stage), places);
    reading.read(stage, batches);
    places = stage.places_before(reading.next(stage));
  };
  go_on({{&large_, 9}, {&small_, 1}}, 77);
  options_.max_tokens = 100;
  const size_t first = reading.sequences.size();
  go_on({{&large_, 1}, {&small_, 3}}, 200);
  EXPECT_LT(reading.worst_error(1, 0.75, first), 0.01);
  const size_t before_pause = reading.ids[1].size();
  go_on({{&large_, 1}, {&small_, 0}}, 5);
  go_on({{&large_, 1}}, 5);
  EXPECT_EQ(reading.ids[1].size(), before_pause);
  go_on({{&large_, 1}, {&small_, 1}}, 50);
  for (const int corpus : {0, 1}) {
    ASSERT_GT(unbroken.ids[corpus].size(), reading.ids[corpus].size());
    EXPECT_TRUE(std::equal(reading.ids[corpus].begin(), reading.ids[corpus].end(), unbroken.ids[corpus].begin()));
  }
}

TEST_F(TwoCorpora, APlaceFollowsItsCorpusThroughAnotherOrderOfFolders) {
  const std::vector<CorpusPlace> places = mix(1, 1).places_before({1, 99});
  CorpusMix turned({{&small_, 1}, {&large_, 1}}, options_);
  turned.resume({1, 99}, places);
  EXPECT_THAT(turned.places_before({1, 99}), testing::ElementsAre(places[1], places[0]));
  EXPECT_GT(places[1].epoch, 1);
}

TEST_F(TwoCorpora, TheForecastOfWorkIsWhatIsRead) {
  const CorpusMix both = mix(1, 1);
  MicroBatch batch;
  double scored = 0;
  double inputs = 0;
  for (int64_t index = 0; index < both.size(); ++index) {
    both.load(batch, 1, index);
    scored += static_cast<double>(batch.scored_tokens());
    inputs += static_cast<double>(batch.tokens());
  }
  EXPECT_NEAR(both.work().scored_share, scored / inputs, 0.01);
  EXPECT_DOUBLE_EQ(both.mean_batch_tokens(), scored / static_cast<double>(both.size()));
}

}  // namespace
}  // namespace weft
