// Plans for a corpus with /scored, and for isolated documents.

#include "batch/packing.hpp"

#include <cmath>
#include <map>
#include <numeric>
#include <random>
#include <set>

#include "batch/batch_plan.hpp"
#include "support/files.hpp"

namespace weft {
namespace {

using test::input_error_of;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using Ids = std::vector<int32_t>;

constexpr int32_t kEos = INT32_MAX;
constexpr std::array kModes{BreakMode::none, BreakMode::complete, BreakMode::complete_doc, BreakMode::eos};

// A token's id is its place. Each document is a string with a 1 for each scored token.
class Marked final : public Corpus {
 public:
  explicit Marked(const std::vector<std::string>& documents, bool has_scored = true) {
    for (const std::string& document : documents) {
      marks += document;
      offsets.push_back(std::ssize(marks));
    }
    info_ = {.path = "train.h5",
             .tokens = offsets.back(),
             .documents = std::ssize(documents),
             .vocabulary = {.eos_id = kEos},
             .has_scored = has_scored};
  }
  const CorpusInfo& info() const override { return info_; }
  void read_tokens(int64_t first, std::span<int32_t> ids) const override {
    std::iota(ids.begin(), ids.end(), static_cast<int32_t>(first));
  }
  void read_offsets(int64_t first, std::span<int64_t> out) const override {
    std::copy_n(offsets.begin() + first, out.size(), out.begin());
  }
  void read_scored(int64_t first, std::span<uint8_t> scored) const override {
    for (uint8_t& mark : scored) mark = marks.at(first++) == '1' ? 1 : 0;
  }

  bool begins_document(int64_t token) const { return std::ranges::binary_search(offsets, token); }
  Ids counted() const {
    Ids ids;
    for (int32_t token = 0; token < std::ssize(marks); ++token) {
      if (marks[token] == '1' && !begins_document(token)) ids.push_back(token);
    }
    return ids;
  }

  std::string marks;
  std::vector<int64_t> offsets{0};

 private:
  CorpusInfo info_;
};

std::vector<std::string> random_documents(int count, int longest) {
  std::mt19937 random(1);
  std::vector<std::string> documents(count);
  for (std::string& document : documents) {
    document.resize(random() % (longest + 1));
    for (char& mark : document) mark = random() % 3 == 0 ? '1' : '0';
  }
  return documents;
}

std::vector<MicroBatch> epoch_of(const BatchPlan& plan, int64_t epoch = 1) {
  std::vector<MicroBatch> batches(plan.size());
  for (int64_t index = 0; index < plan.size(); ++index) {
    MicroBatch& batch = batches[index];
    plan.load(batch, epoch, index);
    EXPECT_LE(batch.tokens(), plan.limits().tokens);
    EXPECT_LE(batch.sequences(), plan.limits().sequences);
    EXPECT_EQ(!batch.loss_weights.empty(), plan.limits().has_loss_weights);
    for (int64_t s = 0; s < batch.sequences(); ++s) {
      EXPECT_GT(batch.offsets[s + 1], batch.offsets[s]);
      EXPECT_LE(batch.offsets[s + 1] - batch.offsets[s], plan.limits().length);
    }
  }
  return batches;
}

Ids counted_in(const std::vector<MicroBatch>& batches) {
  Ids ids;
  for (const MicroBatch& batch : batches) {
    for (int64_t row = 0; row < batch.tokens(); ++row) {
      if (batch.loss_weights.empty() || batch.loss_weights.at(row) == 1) ids.push_back(batch.targets[row]);
    }
  }
  std::ranges::sort(ids);
  return ids;
}

TEST(Packing, GivesEachConversationUpToItsLastScoredToken) {
  const Marked corpus({"001100", "000", "", "1", "101"});
  const auto plan = plan_language_modeling(corpus, {.shuffle = false});
  plan->begin_documents_with(77);
  const MicroBatch batch = epoch_of(*plan).at(0);
  EXPECT_THAT(batch.inputs, ElementsAre(10, 11, 0, 1, 2));
  EXPECT_THAT(batch.targets, ElementsAre(11, 12, 1, 2, 3));
  EXPECT_THAT(batch.loss_weights, ElementsAre(0, 1, 0, 1, 1));
  EXPECT_THAT(batch.offsets, ElementsAre(0, 2, 5));
  EXPECT_DOUBLE_EQ(plan->work().scored_share, 0.6);
  EXPECT_THAT(plan->summary(), AllOf(HasSubstr("no scored token: 2"), HasSubstr("first token never counts")));
}

TEST(Packing, FillsMicroBatchesWithMixedLengths) {
  std::mt19937 random(2);
  std::lognormal_distribution<double> skewed(5.3, 0.8);
  const std::vector<std::function<size_t()>> kinds{
      [&] { return std::clamp<size_t>(std::lround(skewed(random)), 2, 2048); }, [&] { return 2 + random() % 2047; },
      [&] { return 300 + random() % 200; },
      [&] { return random() % 8 == 0 ? 1200 + random() % 700 : 20 + random() % 200; }};
  for (const auto& draw : kinds) {
    std::vector<std::string> documents(1000);
    for (std::string& document : documents) document.assign(draw(), '1');
    const Marked corpus(documents);
    const auto plan = plan_language_modeling(corpus, {.max_tokens = 2048, .max_positions = 2048});
    const std::vector<MicroBatch> batches = epoch_of(*plan);
    EXPECT_EQ(counted_in(batches), corpus.counted());
    EXPECT_LE(plan->limits().tokens, 2048);
    EXPECT_GE(corpus.counted().size(), 0.97 * 2048 * batches.size()) << plan->summary();
  }
}

TEST(Packing, TheDefaultSizeGrowsUntilFewLongConversationsFillIt) {
  std::mt19937 random(3);
  std::normal_distribution<double> normal;
  const auto skewed = [&](double median, double spread) {
    return std::clamp<size_t>(std::lround(median * std::exp(spread * normal(random))), 2, 8192);
  };
  const std::vector<std::function<size_t()>> kinds{[&] { return skewed(300, 0.2); },
                                                   [&] { return skewed(600, 0.1); },
                                                   [&] { return skewed(800, 0.2); },
                                                   [&] { return skewed(1200, 0.2); },
                                                   [&] { return skewed(1200, 0.5); },
                                                   [&] { return 3000 + random() % 1000; },
                                                   [] { return 1100; }};
  for (const size_t count : {600, 5000}) {  // the larger is judged by a sample
    for (const auto& draw : kinds) {
      std::vector<int32_t> lengths(count);
      std::ranges::generate(lengths, [&] { return static_cast<int32_t>(draw()); });
      std::ranges::sort(lengths);
      const int64_t least = std::max(2048, lengths.back());
      const int64_t capacity = capacity_that_fills(lengths, least);
      EXPECT_THAT(capacity, AllOf(testing::Ge(least), testing::Le(2 * least)));
      EXPECT_GE(std::reduce(lengths.begin(), lengths.end()), 0.97 * capacity * Packing(lengths, capacity, 7).bins())
          << count << " around " << lengths[count / 2] << " in " << capacity;
    }
  }
  const Marked corpus(std::vector(100, std::string(701, '1')));
  EXPECT_EQ(plan_language_modeling(corpus, {})->capacity(), 2112);
  EXPECT_EQ(plan_language_modeling(corpus, {.shuffle = false})->capacity(), 2048);
  EXPECT_EQ(plan_language_modeling(corpus, {.max_tokens = 2048})->capacity(), 2048);
}

TEST(Packing, ChangesCompanyWithTheEpochButNotDropoutWithTheSize) {
  const Marked corpus(random_documents(600, 200));
  const auto plan = plan_language_modeling(corpus, {.max_tokens = 512});
  const auto pairs_of = [&](int64_t epoch) {
    const std::vector<MicroBatch> batches = epoch_of(*plan, epoch);
    EXPECT_EQ(counted_in(batches), corpus.counted());
    std::set<std::pair<int32_t, int32_t>> pairs;
    for (const MicroBatch& batch : batches) {
      for (int64_t a = 0; a < batch.sequences(); ++a) {
        for (int64_t b = 0; b < a; ++b)
          pairs.insert(std::minmax(batch.inputs[batch.offsets[a]], batch.inputs[batch.offsets[b]]));
      }
    }
    return pairs;
  };
  const auto first = pairs_of(1);
  const auto second = pairs_of(2);
  EXPECT_LT(std::ranges::count_if(first, [&](const auto& pair) { return second.contains(pair); }), first.size() / 4);
  EXPECT_EQ(pairs_of(1), first);

  const auto keys_of = [&](int64_t max_tokens, int64_t epoch) {
    std::map<int32_t, uint32_t> keys;
    for (const MicroBatch& batch : epoch_of(*plan_language_modeling(corpus, {.max_tokens = max_tokens}), epoch)) {
      for (int64_t row = 0; row < batch.tokens(); ++row) keys[batch.targets[row]] = batch.dropout_keys.at(row);
    }
    return keys;
  };
  EXPECT_EQ(keys_of(512, 1), keys_of(300, 1));
  EXPECT_NE(keys_of(512, 1), keys_of(512, 2));
}

TEST(Packing, SizesFollowTheFlagsAndThenTheLongestConversation) {
  const auto capacity = [](size_t longest, BatchOptions options) {
    options.max_positions = 1 << 17;
    const Marked corpus({"01", std::string(longest + 1, '1')});
    const auto plan = plan_language_modeling(corpus, options);
    EXPECT_EQ(plan->limits().length, longest);
    return plan->capacity();
  };
  EXPECT_EQ(capacity(100, {}), 2048);
  EXPECT_EQ(capacity(5000, {}), 5000);
  EXPECT_EQ(capacity(100, {.max_tokens = 100}), 100);
  EXPECT_EQ(capacity(100, {.batch_size = 3}), 3072);
  EXPECT_EQ(capacity(5000, {.batch_size = 3}), 5000);
  EXPECT_EQ(capacity(100, {.tokens_per_sample = 128, .batch_size = 3, .has_tokens_per_sample = true}), 384);
  EXPECT_EQ(capacity(100, {.batch_size = 3, .max_tokens = 500}), 500);
}

TEST(Packing, RefusesOrSkipsWhatIsTooLong) {
  const Marked corpus({"011", "0000011", "000000010", "0100000000000"});
  const auto error_of = [&](const BatchOptions& options) {
    return input_error_of([&] { plan_language_modeling(corpus, options); });
  };
  EXPECT_THAT(error_of({.max_tokens = 5}),
              AllOf(HasSubstr("train.h5: document 2 (counting from 0) has 9 tokens"), HasSubstr("--max-tokens is 5"),
                    HasSubstr("2 of 4 documents"), HasSubstr("--skip-invalid-size-inputs-valid-test")));
  EXPECT_THAT(error_of({.max_positions = 6}), HasSubstr("--max-target-positions is 6"));
  EXPECT_THAT(error_of({.tokens_per_sample = 6, .has_tokens_per_sample = true}), HasSubstr("--tokens-per-sample is 6"));
  const auto plan = plan_language_modeling(corpus, {.max_tokens = 6, .skip_invalid_size = true});
  EXPECT_EQ(plan->skipped_samples(), 1);
  EXPECT_THAT(counted_in(epoch_of(*plan)), ElementsAre(1, 2, 8, 9, 20));

  EXPECT_THAT(
      input_error_of([] { plan_language_modeling(Marked({"0111"}), {.max_tokens = 2, .skip_invalid_size = true}); }),
      HasSubstr("--no-isolate-documents"));
  for (const bool isolates : {false, true}) {
    EXPECT_THAT(input_error_of([&] {
                  plan_language_modeling(Marked({"100", "00"}), {.max_tokens = 9, .isolate_documents = isolates});
                }),
                HasSubstr("has no token that counts"));
  }
}

TEST(Masks, HoldWithoutIsolationInEveryModeAndWithContext) {
  const Marked corpus(random_documents(200, 20));
  for (const BreakMode mode : kModes) {
    for (const int64_t window : {0, 7}) {
      const BatchOptions options{
          .break_mode = mode, .tokens_per_sample = 30, .batch_size = 3, .isolate_documents = false};
      const auto plan = plan_with_context(corpus, options, window);
      plan->begin_documents_with(1 << 20);
      const std::vector<MicroBatch> batches = epoch_of(*plan);
      EXPECT_EQ(counted_in(batches), corpus.counted());
      for (const MicroBatch& batch : batches) {
        for (int64_t row = 0; row < batch.tokens(); ++row)
          ASSERT_TRUE(batch.loss_weights[row] == 0 || batch.inputs[row] == batch.targets[row] - 1);
      }
    }
  }
  EXPECT_THAT(input_error_of([&] { plan_with_context(corpus, {.batch_size = 1}, 4); }),
              HasSubstr("--no-isolate-documents"));
}

TEST(Isolation, CutsThePlainSamplesWhereDocumentsBegin) {
  const Marked corpus(random_documents(300, 40), false);
  for (const BreakMode mode : kModes) {
    for (const std::optional<int32_t> start : {std::optional<int32_t>(), std::optional(1 << 20)}) {
      BatchOptions options{.break_mode = mode, .tokens_per_sample = 25, .batch_size = 1};
      const std::vector<MicroBatch> joined = epoch_of(*plan_language_modeling(corpus, options));
      options.isolate_documents = true;
      const auto plan = plan_language_modeling(corpus, options);
      plan->begin_documents_with(start);
      const std::vector<MicroBatch> batches = epoch_of(*plan);
      ASSERT_EQ(batches.size(), joined.size());
      int64_t most_sequences = 0;
      for (size_t index = 0; index < batches.size(); ++index) {
        const MicroBatch& batch = batches[index];
        ASSERT_EQ(batch.targets, joined[index].targets);
        ASSERT_EQ(batch.dropout_keys, joined[index].dropout_keys);
        for (int32_t row = 0; row < batch.tokens(); ++row) {
          const bool begins = corpus.begins_document(batch.targets[row]);
          ASSERT_EQ(batch.inputs[row], begins ? start.value_or(kEos) : batch.targets[row] - 1);
          ASSERT_EQ(std::ranges::binary_search(batch.offsets, row), begins || row == 0);
        }
        most_sequences = std::max(most_sequences, batch.sequences());
      }
      EXPECT_EQ(plan->limits().sequences, most_sequences);
    }
  }
}

TEST(Isolation, ADocumentsOwnStartTokenIsNoTarget) {
  const Marked corpus({"000", "0000"}, false);
  for (const int64_t length : {4, 7}) {  // the first cuts just after that token
    const auto plan = plan_language_modeling(
        corpus, {.tokens_per_sample = length, .batch_size = 2, .shuffle = false, .isolate_documents = true});
    plan->begin_documents_with(3);
    const MicroBatch batch = epoch_of(*plan).at(0);
    EXPECT_THAT(batch.inputs, ElementsAre(3, 0, 1, 3, 4, 5));
    EXPECT_THAT(batch.targets, ElementsAre(0, 1, 2, 4, 5, 6));
    EXPECT_THAT(batch.offsets, ElementsAre(0, 3, 6));
  }
}

}  // namespace
}  // namespace weft
