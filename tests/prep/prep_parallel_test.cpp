#include <sentencepiece_processor.h>

#include <algorithm>
#include <random>

#include "batch/batch_plan.hpp"
#include "core/text.hpp"
#include "corpus/parallel_corpus.hpp"
#include "support/prep_fixture.hpp"

namespace weft {
namespace {

using test::input_error_of;
using test::Sentences;
using test::sentences_of;
using test::shared;
using test::tokens_of;
using testing::HasSubstr;

class ParallelPrep : public test::Prep {
 protected:
  PrepOptions pairs(const std::string& source, const std::string& target, PrepOptions options = {}) {
    file("text.xx", source);
    file("text.yy", target);
    options.trainpref = folder_ / "text";
    options.source_lang = "xx";
    options.target_lang = "yy";
    return options;
  }

  static ParallelCorpus train_of(const Path& data) { return open_parallel_corpus(data, "train", {}); }
};

TEST_F(ParallelPrep, KeepsEmptyLinesInTheirPlace) {
  const Path data = run(pairs("a b\r\n\r\nb\r\n \r\n", "\xEF\xBB\xBF\nc\nd c\nc"));
  const ParallelCorpus corpus = train_of(data);
  EXPECT_EQ(corpus.languages, (Languages{"xx", "yy"}));
  EXPECT_EQ(sentences_of(*corpus.source), (Sentences{{5, 4, 2}, {2}, {4, 2}, {2}}));
  EXPECT_EQ(sentences_of(*corpus.target), (Sentences{{2}, {4, 2}, {5, 4, 2}, {4, 2}}));
  EXPECT_EQ(read_file(data / "dict.yy.txt"), "c 3\nd 1\nmadeupword0000 0\nmadeupword0001 0\n");

  EXPECT_TRUE(is_parallel(data));
  EXPECT_EQ(tokens_of(*open_parallel_corpus(data, "train", {"yy", "xx"}).source), tokens_of(*corpus.target));
  EXPECT_THAT(input_error_of([&] { open_parallel_corpus(data, "train", {"xx", "zz"}); }), HasSubstr("holds xx-yy"));
  EXPECT_THAT(input_error_of([&] { open_corpus(data, "train"); }), HasSubstr("is a parallel corpus"));
  const Path single = run({.trainpref = folder_ / "text.xx"});
  EXPECT_FALSE(is_parallel(single));
  EXPECT_THAT(input_error_of([&] { train_of(single); }), HasSubstr("--task language_modeling"));
}

TEST_F(ParallelPrep, RefusesDifferentLineCounts) {
  EXPECT_THAT(refusal(pairs("a\nb\nc\n", "a\nb\n")),
              testing::ContainsRegex("text.xx has 3 lines, but .*text.yy has 2"));

  // The totals agree, but the files do not.
  PrepOptions options = pairs("a\nb\nc\n", "a\nb\n");
  file("more.xx", "a\n");
  file("more.yy", "a\nb\n");
  options.trainpref += "," + (folder_ / "more").string();
  EXPECT_THAT(refusal(options), HasSubstr("text.xx has 3 lines"));
}

TEST_F(ParallelPrep, RefusesStrayCarriageReturnsThatLeaveTheCountsEqual) {
  EXPECT_THAT(refusal(pairs("a\nb\rc\nd\n", "a\nb\nc\rd\n")), HasSubstr("text.xx, line 2: a carriage return"));
}

TEST_F(ParallelPrep, KeepsTheRawTextOfSplitsThatAreScored) {
  std::string target;
  for (int line = 0; line < 12'000; ++line) target += fmt::format(" c  ２{:0>99}\n", line);  // two chunks
  const std::string source = join(std::vector<std::string>(12'000, "a unseen"), "\n") + "\n";
  file("held.xx", "\uFEFF" + join(split(source, '\n'), "\r\n"));
  file("held.yy", target);
  const Path data = run(pairs("a\n", "c\n", {.validpref = folder_ / "held", .workers = 1}));
  const auto references = [&](const Languages& languages) {
    const ParallelCorpus corpus = open_parallel_corpus(data, "valid", languages);
    return make_tokenizer({.kind = "bytes"})->decode(tokens_of(*corpus.references));
  };
  EXPECT_TRUE(references({"xx", "yy"}) == target);
  EXPECT_TRUE(references({"yy", "xx"}) == source);
  EXPECT_EQ(train_of(data).references, nullptr);
  const std::string whole = read_file(data / "valid.h5");
  EXPECT_TRUE(read_file(run(pairs("a\n", "c\n", {.validpref = folder_ / "held", .workers = 3})) / "valid.h5") == whole);

  std::string damaged = whole;
  damaged.at(damaged.find(std::string("u\0n\0s\0e\0e\0n", 11))) = 'v';
  const Path copy = Path(file("damaged/valid.h5", damaged)).parent_path();
  EXPECT_THAT(input_error_of([&] { tokens_of(*open_parallel_corpus(copy, "valid", {"yy", "xx"}).references); }),
              HasSubstr("/source_text/tokens do not match their checksum"));
}

TEST_F(ParallelPrep, ShapesEachDictionaryOrJoinsThem) {
  const auto dictionaries = [&](const PrepOptions& options) {
    const Path data = run(pairs("a a b\n", "b c c c b d\n", options));
    return read_file(data / "dict.xx.txt") + "|" + read_file(data / "dict.yy.txt");
  };
  EXPECT_EQ(dictionaries({.thresholdtgt = 2, .nwordssrc = 5, .padding_factor = 1}), "a 2\n|c 3\nb 2\n");
  EXPECT_EQ(dictionaries({.joined_dictionary = true, .nwordssrc = 7, .nwordstgt = 7, .padding_factor = 1}),
            "b 3\nc 3\na 2\n|b 3\nc 3\na 2\n");
  const std::string given = file("given", "d 1\n");
  EXPECT_EQ(dictionaries({.tgtdict = given, .padding_factor = 1}), "a 2\nb 1\n|d 1\n");
  EXPECT_EQ(dictionaries({.tgtdict = given, .joined_dictionary = true}), "d 1\n|d 1\n");

  const auto error_of = [&](const PrepOptions& options) { return refusal(pairs("a\n", "b\n", options)); };
  EXPECT_THAT(error_of({.srcdict = given, .tgtdict = given, .joined_dictionary = true}), HasSubstr("one dictionary"));
  EXPECT_THAT(error_of({.joined_dictionary = true, .thresholdtgt = 2}), HasSubstr("--thresholdtgt has no use"));
  EXPECT_THAT(error_of({.tgtdict = given, .nwordstgt = 9}), HasSubstr("--nwordstgt has no use"));
  EXPECT_THAT(error_of({.documents = "files"}), HasSubstr("pairs lines"));
  EXPECT_THAT(error_of({.vocab_size = 100}), HasSubstr("--vocab-size has no use"));
  EXPECT_THAT(refusal({.trainpref = given, .tgtdict = given}), HasSubstr("--tgtdict has no use"));
  EXPECT_THAT(refusal({.trainpref = given, .target_lang = "yy"}), HasSubstr("needs --source-lang"));
}

TEST_F(ParallelPrep, AddsASplitWithOnlyASource) {
  const Path data = run(pairs("a b\n", "c\n"));
  file("new.xx", "b\n");
  run({.testpref = folder_ / "new",
       .source_lang = "xx",
       .target_lang = "yy",
       .only_source = true,
       .destdir = data,
       .srcdict = data / "dict.xx.txt"});
  const ParallelCorpus corpus = open_parallel_corpus(data, "test", {});
  EXPECT_EQ(sentences_of(*corpus.source), (Sentences{{5, 2}}));
  EXPECT_EQ(corpus.target, nullptr);
}

TEST_F(ParallelPrep, PutsADictionaryOnAnyTokenizer) {
  const ParallelCorpus corpus = train_of(run(pairs(" é \n", "bab\n", {.tokenizer = {.bpe = "bytes"}})));
  EXPECT_EQ(corpus.target->info().vocabulary, (Vocabulary{.size = 264, .eos_id = 2, .pad_id = 1}));
  EXPECT_EQ(sentences_of(*corpus.target), (Sentences{{4, 5, 4, 2}}));
  EXPECT_EQ(make_tokenizer(*corpus.source->info().tokenizer)->decode(tokens_of(*corpus.source)), "é\n");
}

TEST_F(ParallelPrep, LearnsOneByteLevelBpeFromBothLanguages) {
  const Path data = run(pairs("ab ab\nab\n", "cd\ncd cd cd\n", {.tokenizer = {.bpe = "hf"}, .vocab_size = 259}));
  EXPECT_THAT(read_file(data / "tokenizer.json"), HasSubstr(R"("merges":["c d","a b"])"));
  EXPECT_EQ(sentences_of(*train_of(data).target), (Sentences{{4, 2}, {4, 5, 4, 5, 4, 2}}));
  EXPECT_THAT(refusal(pairs("a\n", "b\n", {.tokenizer = {.bpe = "hf"}, .vocab_size = 256})), HasSubstr("at least 257"));
}

TEST_F(ParallelPrep, LearnsASentencePieceModelOrTakesOne) {
  std::mt19937 random(1);
  const auto lines_of = [&](const std::vector<std::string>& syllables) {
    std::vector<std::string> lines(150);
    for (std::string& line : lines) {
      for (size_t i = random() % 12; i > 0; --i)
        line += syllables[random() % 5] + (i > 1 && random() % 3 == 0 ? " " : "");
    }
    return lines;
  };
  const std::vector<std::string> target = lines_of({"kä", "si", "lö", "talo", "ssa"});
  const PrepOptions learning =
      pairs(join(lines_of({"the", "in", "g", "hou", "se"}), "\n") + "\n", join(target, "\n") + "\n",
            {.tokenizer = {.bpe = "sentencepiece"}, .vocab_size = 64});
  const Path data = run(learning);
  const ParallelCorpus corpus = train_of(data);
  EXPECT_EQ(corpus.target->info().vocabulary, (Vocabulary{.size = 64, .eos_id = 2, .pad_id = 1}));
  const auto tokenizer = make_tokenizer(*corpus.target->info().tokenizer);
  EXPECT_EQ(tokenizer->decode(tokens_of(*corpus.target)), join(target, "\n") + "\n");

  sentencepiece::SentencePieceProcessor library;
  ASSERT_TRUE(library.Load((data / "sentencepiece.model").string()).ok());
  const Sentences sentences = sentences_of(*corpus.target);
  for (size_t line = 0; line < target.size(); ++line) {
    ASSERT_EQ(tokenizer->symbols(sentences[line]), join(library.EncodeAsPieces(target[line]), " "));
  }

  PrepOptions again = learning;
  again.workers = 3;
  EXPECT_TRUE(read_file(run(again) / "train.h5") == read_file(data / "train.h5"));
  again.tokenizer.sentencepiece_model = data / "sentencepiece.model";
  again.vocab_size = 0;
  EXPECT_TRUE(read_file(run(again) / "train.h5") == read_file(data / "train.h5"));

  // One language keeps the model's own ids.
  const Path single = run({.trainpref = file("one", "talossa kä\n"), .tokenizer = again.tokenizer});
  std::vector<int32_t> ids = library.EncodeAsIds("talossa kä");
  ids.push_back(library.eos_id());
  EXPECT_EQ(tokens_of(*open_corpus(single, "train")), ids);

  const TokenizerSpec words{"none", {{kDictionaryRole, read_file(data / "dict.yy.txt")}}};
  EXPECT_TRUE(attach_tokenizer(words, corpus.target->info().vocabulary, again.tokenizer) ==
              *corpus.target->info().tokenizer);

  again.tokenizer.sentencepiece_model = data / "dict.yy.txt";
  EXPECT_THAT(refusal(again), HasSubstr("dict.yy.txt is not a SentencePiece model"));
  again.tokenizer.sentencepiece_model = "";
  EXPECT_THAT(refusal(again), HasSubstr("give --vocab-size"));
  again.vocab_size = 8;
  EXPECT_THAT(refusal(again), HasSubstr("--vocab-size 8 is too small"));
}

TEST_F(ParallelPrep, GivesTheIdsOfAUsersDataBin) {
  WEFT_REQUIRE_SHARED();
  const Path bin = shared("data/fairseq-data-bin/data-bin");
  const Path data = run({.validpref = shared("data/fairseq-data-bin/text/valid"),
                         .testpref = shared("data/fairseq-data-bin/text/test"),
                         .source_lang = "ak",
                         .target_lang = "en",
                         .srcdict = bin / "dict.ak.txt",
                         .tgtdict = bin / "dict.en.txt"});
  for (const std::string split : {"valid", "test"}) {
    const ParallelCorpus ours = open_parallel_corpus(data, split, {});
    const ParallelCorpus theirs = open_parallel_corpus(bin, split, {});
    EXPECT_TRUE(sentences_of(*ours.source) == sentences_of(*theirs.source));
    EXPECT_TRUE(sentences_of(*ours.target) == sentences_of(*theirs.target));
    std::string bytes;
    for (const int32_t id : tokens_of(*ours.target)) bytes += test::bytes_of(static_cast<uint16_t>(id));
    EXPECT_TRUE(bytes == read_file(bin / (split + ".ak-en.en.bin")));
  }
}

TEST_F(ParallelPrep, MatchesFairseqPreprocess) {
  WEFT_REQUIRE_SHARED();
  const Path bin = shared("reference/translation/data-bin");
  const Path data = run({.trainpref = shared("reference/translation/text"), .source_lang = "en", .target_lang = "fi"});
  for (const char* name : {"dict.en.txt", "dict.fi.txt"}) EXPECT_EQ(read_file(data / name), read_file(bin / name));
  EXPECT_EQ(sentences_of(*train_of(data).target), sentences_of(*train_of(bin).target));
}

// The counts are those of fairseq 0.12's LanguagePairDataset on the same lengths.
TEST_F(ParallelPrep, GivesFairseqsNumberOfBatches) {
  WEFT_REQUIRE_SHARED();
  const ParallelCorpus corpus =
      train_of(run({.trainpref = shared("data/multi30k/train"), .source_lang = "en", .target_lang = "de"}));
  EXPECT_EQ(plan_translation(corpus, {.max_tokens = 2048})->size(), 221);
  EXPECT_EQ(plan_translation(corpus, {.max_tokens = 1024})->size(), 448);
  EXPECT_EQ(plan_translation(corpus, {.batch_size = 20, .max_tokens = 200})->size(), 3011);
}

}  // namespace
}  // namespace weft
