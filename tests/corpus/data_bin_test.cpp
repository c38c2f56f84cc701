#include <algorithm>
#include <map>
#include <random>

#include "batch/batch_plan.hpp"
#include "corpus/parallel_corpus.hpp"
#include "support/corpora.hpp"
#include "tokenize/tokenizer_options.hpp"

namespace weft {
namespace {

using namespace std::string_literals;
using test::bytes_of;
using test::input_error_of;
using test::Sentences;
using test::sentences_of;
using testing::ElementsAre;
using testing::HasSubstr;

class DataBins : public testing::Test {
 protected:
  static constexpr const char* kDictionary = "a 3\nb 2\nc 1\n";

  void write(const std::string& prefix, const Sentences& sentences, const std::string& dictionary = "dict.txt") {
    test::write_data_bin(dir_ / prefix, sentences);
    test::write_file((dir_ / prefix).parent_path() / dictionary, kDictionary);
  }

  ParallelCorpus pairs(const Sentences& source, const Sentences& target) {
    write("train.en-pt-BR.en", source, "dict.en.txt");
    write("train.en-pt-BR.pt-BR", target, "dict.pt-BR.txt");
    return open_parallel_corpus(dir_.path(), "train", {});
  }

  std::string error_of(const Path& data, const std::string& split = "train") {
    return input_error_of([&] { open_corpus(data, split); });
  }

  test::TempDir dir_;
};

TEST_F(DataBins, AreReadInPlace) {
  const Sentences sentences{{4, 5, 2}, {2}, {6, 3, 2}};
  write("valid", sentences);
  EXPECT_TRUE(has_split(dir_.path(), "valid"));
  EXPECT_FALSE(has_split(dir_.path(), "train"));
  EXPECT_FALSE(is_parallel(dir_.path()));
  const auto corpus = open_corpus(dir_.path(), "valid");
  EXPECT_EQ(sentences_of(*corpus), sentences);
  EXPECT_EQ(corpus->info().vocabulary, (Vocabulary{.size = 7, .eos_id = 2, .pad_id = 1}));
  EXPECT_EQ(corpus->info().vocabulary.unk_id(), 3);
  EXPECT_EQ(make_tokenizer(*corpus->info().tokenizer)->symbols(sentences[2]), "c <unk>");
}

TEST_F(DataBins, WithEqualDictionariesHoldOneCopy) {
  for (const char* prefix : {"x/train", "y/train", "z/train"}) write(prefix, {{4, 2}});
  test::write_file(dir_ / "z/dict.txt", "a 3\nb 2\nd 1\n");
  auto first = open_corpus(dir_ / "x", "train");
  const auto same = open_corpus(dir_ / "y", "train");
  const auto other = open_corpus(dir_ / "z", "train");
  EXPECT_EQ(&*first->info().tokenizer, &*same->info().tokenizer);
  first.reset();
  EXPECT_EQ(same->info().tokenizer->files.at(kDictionaryRole), kDictionary);
  EXPECT_THAT(other->info().tokenizer->files.at(kDictionaryRole), HasSubstr("d 1"));
}

TEST_F(DataBins, JoinContinuationsAndFoldersForTrainingOnly) {
  write("x/train", {{4, 2}, {5, 2}});
  write("x/train1", {{6, 6, 2}});
  write("x/train3", {{3, 2}});
  write("y/train", {{2}, {4, 4, 2}});
  write("y/valid", {{5, 2}});
  write("y/valid1", {{6, 2}});
  const Path list = (dir_ / "x").string() + ":" + (dir_ / "y").string() + ":";
  const auto train = open_corpus(list, "train");
  EXPECT_EQ(sentences_of(*train), (Sentences{{4, 2}, {5, 2}, {6, 6, 2}, {2}, {4, 4, 2}}));
  EXPECT_EQ(sentences_of(*open_corpus(list, "valid")), (Sentences{{5, 2}}));
  EXPECT_NE(train->info().digest, open_corpus(dir_ / "x", "train")->info().digest);

  const std::vector<int64_t> offsets = test::offsets_of(*train);
  for (int64_t first = 0; first < std::ssize(offsets); ++first) {
    for (int64_t count = 0; first + count <= std::ssize(offsets); ++count) {
      std::vector<int64_t> slice(count);
      train->read_offsets(first, slice);
      EXPECT_TRUE(std::equal(slice.begin(), slice.end(), offsets.begin() + first));
    }
  }
  test::write_file(dir_ / "y/dict.txt", "b 3\na 2\nc 1\n");
  EXPECT_THAT(error_of(list), HasSubstr("differ in vocabulary"));
  EXPECT_THAT(error_of(list.string() + "absent"), HasSubstr("absent: No such file"));
}

TEST_F(DataBins, AreReadInTheOlderFormat) {
  std::string index = "TNTIDX\0\0"s;
  for (const int64_t number : {1, 4, 4, 2, 2, /* dimensions */ 0, 1, 2, /* starts */ 0, 2, 3, /* lengths */ 2, 1}) {
    index += bytes_of(number);
  }
  test::write_file(dir_ / "train.idx", index);
  test::write_file(dir_ / "train.bin", bytes_of(5) + bytes_of(3) + bytes_of(3));
  test::write_file(dir_ / "dict.txt", kDictionary);
  EXPECT_EQ(sentences_of(*open_corpus(dir_.path(), "train")), (Sentences{{4, 2}, {2}}));
}

TEST_F(DataBins, AreRefusedWithTheCause) {
  write("train", {{4, 2}, {5, 2}});
  const std::string index = read_file(dir_ / "train.idx");
  const auto with_index = [&](size_t at, const std::string& bytes) {
    test::write_file(dir_ / "train.idx", std::string(index).replace(at, bytes.size(), bytes));
    return error_of(dir_.path());
  };
  EXPECT_THAT(with_index(0, "XX"), HasSubstr("train.idx is not an index"));
  EXPECT_THAT(with_index(0, "HUFFIDX"), HasSubstr("Huffman"));
  EXPECT_THAT(with_index(9, "\x02"), HasSubstr("version 2"));
  EXPECT_THAT(with_index(17, "\x06"), HasSubstr("type code 6"));
  EXPECT_THAT(with_index(18, bytes_of(uint64_t{1} << 62)), HasSubstr("truncated or damaged"));
  EXPECT_THAT(with_index(34, "\x02"), HasSubstr("does not at element 0"));
  EXPECT_EQ(with_index(0, "M"), "");
  for (size_t size = 0; size < index.size(); ++size) {
    test::write_file(dir_ / "train.idx", index.substr(0, size));
    EXPECT_THAT(error_of(dir_.path()), HasSubstr("train.idx")) << size;
  }
  write("train", {{4, 2}, {5, 2}});
  std::filesystem::resize_file(dir_ / "train.bin", 6);
  EXPECT_THAT(error_of(dir_.path()), HasSubstr("train.bin has 3 tokens"));
  write("train", {{7, 2}});
  EXPECT_THAT(error_of(dir_.path()), HasSubstr("outside the vocabulary of 7"));
  std::filesystem::remove(dir_ / "dict.txt");
  EXPECT_THAT(error_of(dir_.path()), HasSubstr("dict.txt: No such file"));
  EXPECT_THAT(input_error_of([&] { open_parallel_corpus(dir_.path(), "train", {}); }), HasSubstr("single stream"));
}

TEST_F(DataBins, GiveTheirLanguagesInEitherDirection) {
  EXPECT_EQ(pairs({{4, 2}}, {{5, 6, 2}}).languages, (Languages{"en", "pt-BR"}));
  EXPECT_TRUE(is_parallel(dir_.path()));
  EXPECT_THAT(error_of(dir_.path()), HasSubstr("is a parallel corpus"));
  for (const Languages& wanted : {Languages{"pt-BR", "en"}, {"pt-BR", ""}, {"", "en"}}) {
    const ParallelCorpus back = open_parallel_corpus(dir_.path(), "train", wanted);
    EXPECT_EQ(back.languages, (Languages{"pt-BR", "en"}));
    EXPECT_EQ(sentences_of(*back.source), (Sentences{{5, 6, 2}}));
    EXPECT_EQ(sentences_of(*back.target), (Sentences{{4, 2}}));
  }
  write("test.en-pt-BR.en", {{6, 2}}, "dict.en.txt");
  EXPECT_EQ(open_parallel_corpus(dir_.path(), "test", {}).target, nullptr);
  EXPECT_FALSE(has_parallel_split(dir_.path(), "test", {"pt-BR", "en"}));

  const auto refusal = [&](const Languages& wanted) {
    return input_error_of([&] { open_parallel_corpus(dir_.path(), "train", wanted); });
  };
  EXPECT_THAT(refusal({"en", "fr"}), HasSubstr("for en-fr. Its pairs are en-pt-BR"));
  EXPECT_THAT(input_error_of([&] { pairs({{2}, {2}}, {{2}}); }), HasSubstr("has 2 source sentences"));
  write("train.en-fr.en", {{2}}, "dict.en.txt");
  EXPECT_THAT(refusal({}), HasSubstr("Choose one with --source-lang"));
}

TEST_F(DataBins, BecomeBatchesOfPairs) {
  const ParallelCorpus corpus = pairs({{4, 4, 4, 2}, {2}, {5, 2}}, {{6, 2}, {4, 5, 2}, {2}});
  const auto plan = plan_translation(corpus, {.max_tokens = 6, .shuffle = false});
  ASSERT_EQ(plan->size(), 2);
  MicroBatch batch;
  plan->load(batch, 1, 1);
  plan->load(batch, 1, 0);
  EXPECT_THAT(batch.source, ElementsAre(2, 5, 2));
  EXPECT_THAT(batch.source_offsets, ElementsAre(0, 1, 3));
  EXPECT_THAT(batch.targets, ElementsAre(4, 5, 2, 2));
  EXPECT_THAT(batch.inputs, ElementsAre(2, 4, 5, 2));
  EXPECT_THAT(batch.offsets, ElementsAre(0, 3, 4));
  EXPECT_EQ(batch.source_dropout_keys.size(), 3);
  EXPECT_EQ(batch.dropout_keys.size(), 4);

  const auto refusal = [&](const BatchOptions& options) {
    return input_error_of([&] { plan_translation(corpus, options); });
  };
  EXPECT_THAT(refusal({.max_tokens = 3}), HasSubstr("the source of line 1 has 4 tokens, but --max-tokens is 3"));
  EXPECT_THAT(refusal({.batch_size = 1, .max_positions = 2}),
              HasSubstr("the target of line 2 has 3 tokens, but --max-target-positions is 2"));
  BatchOptions skipping{.batch_size = 1, .max_positions = 2, .skip_invalid_size = true, .max_source_positions = 3};
  EXPECT_EQ(plan_translation(corpus, skipping)->skipped_samples(), 2);
  skipping.max_source_positions = 1;
  EXPECT_THAT(refusal(skipping), HasSubstr("no other pair fits"));
  const ParallelCorpus unended = pairs({{4}}, {{2}});
  EXPECT_THAT(input_error_of([&] { plan_translation(unended, {.batch_size = 1})->load(batch, 1, 0); }),
              HasSubstr("must end with </s>"));
}

TEST_F(DataBins, GiveEachPairOnceAnEpochWithinTheLimits) {
  std::mt19937 random(1);
  std::array<Sentences, 2> sides;
  std::map<Sentences, int> expected;
  for (int line = 0; line < 300; ++line) {
    for (Sentences& side : sides) {
      std::vector<int32_t>& ids = side.emplace_back(1 + random() % 20, 2);
      std::generate(ids.begin(), ids.end() - 1, [&] { return 3 + random() % 4; });
    }
    ++expected[{sides[0].back(), sides[1].back()}];
  }
  const ParallelCorpus corpus = pairs(sides[0], sides[1]);
  const auto plan = plan_translation(corpus, {.max_tokens = 200});
  std::array<std::vector<int32_t>, 2> streams;
  for (const int64_t epoch : {1, 2}) {
    std::map<Sentences, int> seen;
    MicroBatch batch;
    for (int64_t index = 0; index < plan->size(); ++index) {
      plan->load(batch, epoch, index);
      int64_t longest = 0;
      for (int64_t s = 0; s < batch.sequences(); ++s) {
        const auto sentence = [&](const std::vector<int32_t>& ids, const std::vector<int32_t>& offsets) {
          longest = std::max<int64_t>(longest, offsets[s + 1] - offsets[s]);
          return std::vector(ids.begin() + offsets[s], ids.begin() + offsets[s + 1]);
        };
        ++seen[{sentence(batch.source, batch.source_offsets), sentence(batch.targets, batch.offsets)}];
      }
      EXPECT_LE(batch.sequences() * longest, 200);
      EXPECT_TRUE(batch.sequences() < 8 || batch.sequences() % 8 == 0);
      EXPECT_LE(std::max(batch.tokens(), std::ssize(batch.source)), plan->limits().tokens);
      EXPECT_LE(batch.sequences(), plan->limits().sequences);
      EXPECT_LE(longest, plan->limits().length);
      streams[epoch - 1].insert(streams[epoch - 1].end(), batch.targets.begin(), batch.targets.end());
    }
    EXPECT_TRUE(seen == expected);
  }
  EXPECT_NE(streams[0], streams[1]);
}

TEST(AttachedTokenizers, MustFitTheIds) {
  WEFT_REQUIRE_SHARED();
  const TokenizerOptions gpt2{.bpe = "gpt2",
                              .gpt2_encoder_json = test::shared("data/gpt2-bpe/encoder.json"),
                              .gpt2_vocab_bpe = test::shared("data/gpt2-bpe/vocab.bpe")};
  const TokenizerSpec stored{"none", {{kDictionaryRole, read_file(test::shared("data/gpt2-bpe/dict.txt"))}}};
  const Vocabulary vocabulary{.size = 50264, .eos_id = 2, .pad_id = 1};
  EXPECT_TRUE(attach_tokenizer(stored, vocabulary, {}) == stored);
  const TokenizerSpec attached = attach_tokenizer(stored, vocabulary, gpt2);
  const std::vector<int32_t> ids{31414, 232, 2};
  EXPECT_EQ(make_tokenizer(attached)->decode(ids), "Hello world\n");
  EXPECT_EQ(make_tokenizer(attached)->symbols(ids), "15496 995");
  EXPECT_TRUE(same_ids(stored, attached));

  const TokenizerSpec bare = attach_tokenizer({}, {.size = 50304, .eos_id = 50256}, gpt2);
  EXPECT_EQ(make_tokenizer(bare)->decode(std::vector{15496, 50300}), "Hello");
  EXPECT_FALSE(same_ids(bare, attached));
  const auto refusal = [&](const TokenizerSpec& spec, const Vocabulary& sizes) {
    return input_error_of([&] { attach_tokenizer(spec, sizes, gpt2); });
  };
  EXPECT_THAT(refusal({}, {.size = 50000, .eos_id = 49999}), HasSubstr("has 50257 ids"));
  EXPECT_THAT(refusal({"none", {{kDictionaryRole, "the 9\nof 8\n7 7\n"}}}, vocabulary), HasSubstr("such as 'the'"));
  EXPECT_THAT(refusal({"bytes"}, {.size = 257, .eos_id = 256}), HasSubstr("is not the tokenizer that made"));
}

}  // namespace
}  // namespace weft
