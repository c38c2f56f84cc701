#include <sys/resource.h>

#include <algorithm>
#include <random>

#include "corpus/parallel_corpus.hpp"
#include "prep/unpack.hpp"
#include "support/packed.hpp"
#include "support/prep_fixture.hpp"

namespace weft {
namespace {

namespace fs = std::filesystem;
using test::bytes_of;
using test::pack;
using test::Sentences;
using test::sentences_of;
using test::shared;
using test::world;
using testing::HasSubstr;

template <class Id>
std::string ids_as(const std::vector<int32_t>& ids) {
  std::string bytes;
  for (const int32_t id : ids) bytes += bytes_of(static_cast<Id>(id));
  return bytes;
}

std::string llmc_header(int32_t magic, int32_t tokens) {
  return (bytes_of(magic) + bytes_of(1) + bytes_of(tokens)).append(1012, '\0');
}

class Formats : public test::Prep {
 protected:
  std::string train_file(const PrepOptions& options) { return read_file(run(options) / "train.h5"); }
  static Sentences split_of(const Path& data, const char* name) { return sentences_of(*open_corpus(data, name)); }
};

TEST_F(Formats, PackedFilesGiveThePlainTextsResult) {
  std::mt19937 random(1);
  std::string first;
  while (first.size() < 700'000) first += fmt::format("{}{}", random() % 5000, random() % 9 == 0 ? '\n' : ' ');
  const std::string second = "é b\n";
  const std::string plain = train_file({.trainpref = file("plain", first + second)});
  const Path data = run({.trainpref = file("two frames.zst", pack(".zst", first) + pack(".zst", second))});
  EXPECT_TRUE(read_file(data / "train.h5") == plain);
  world().all().barrier();
  EXPECT_EQ(std::distance(fs::directory_iterator(data), {}), 2);

  for (const std::string ending : kPackedEndings) {
    const std::string name = "text" + ending;
    const std::string packed = pack(ending, first);
    EXPECT_TRUE(train_file({.trainpref = file(name, packed + pack(ending, second))}) == plain) << name;
    std::string flipped = packed;  // a checksum, or in zstd, which need have none, a part that is checked
    flipped[ending == ".zst" ? 4 : packed.size() - 6] ^= 8;
    for (const std::string& bad :
         {packed.substr(0, 300), packed.substr(0, packed.size() - 3), flipped, packed + "X" + packed.substr(1)})
      EXPECT_THAT(refusal({.trainpref = file(name, bad)}), HasSubstr(name + " cannot be read as"));
    EXPECT_THAT(refusal({.trainpref = file(name, "plain text\n")}), HasSubstr("cannot be read as"));
  }
  EXPECT_THAT(refusal({.trainpref = file("latin.gz", pack(".gz", "a\ncaf\xE9\n"))}),
              HasSubstr("latin.gz, line 2: byte 0xE9"));
  EXPECT_THAT(refusal({.trainpref = file("wide.zst", pack(".zst", "\xFF\xFEhi"))}),
              HasSubstr("wide.zst, line 1: byte 0xFF"));
  EXPECT_THAT(refusal({.trainpref = file("unnamed", pack(".gz", "a\n"))}), HasSubstr("Unpack an archive"));
}

// Streams of several chunks, so that ranks begin inside them and threads share them.
TEST_F(Formats, StreamsAreCutWhereThePlainFilesAre) {
  std::mt19937 random(2);
  std::string plain;
  std::string packed;
  for (const std::string name : {"cr.gz", "crlf.zst", "long.gz"}) {
    const char* end = name == "cr.gz" ? "\r" : name == "crlf.zst" ? "\r\n" : " ";
    std::string text;
    while (text.size() < 2'200'000) text += fmt::format("é{:0>200}{}", random() % 100, random() % 9 == 0 ? end : " ");
    plain += file(name + ".txt", text) + ",";
    packed += file(name, pack(Path(name).extension(), text)) + ",";
    if (name != "cr.gz") continue;
    EXPECT_THAT(refusal({.trainpref = file("late.gz", pack(".gz", text + "\xFF"))}),
                HasSubstr(fmt::format("late.gz, line {}: byte 0xFF", std::ranges::count(text, '\r') + 1)));
  }
  for (const char* documents : {"lines", "files"}) {
    const std::string expected = train_file({.trainpref = plain, .documents = documents});
    for (const int workers : {1, 4})
      EXPECT_TRUE(train_file({.trainpref = packed, .documents = documents, .workers = workers}) == expected);
  }
}

TEST_F(Formats, APackedFileIsNotWrittenToDisk) {
  const std::string text = file("spaces.gz", pack(".gz", std::string(3'000'000, ' ') + "a\n"));
  rlimit original{};
  ::getrlimit(RLIMIT_FSIZE, &original);
  const rlimit limit{1'000'000, original.rlim_max};
  ::setrlimit(RLIMIT_FSIZE, &limit);
  EXPECT_EQ(split_of(run({.trainpref = text}), "train"), (Sentences{{4, 2}}));
  ::setrlimit(RLIMIT_FSIZE, &original);
}

TEST_F(Formats, ManyFilesAreTakenInTheOrderOfTheirNames) {
  std::string whole;
  for (int shard = 0; shard < 30; ++shard) {
    const std::string text = fmt::format("{}\n", shard);
    const std::string name = fmt::format("shards/part-{:02}", shard);
    file(name + (shard % 2 == 0 ? ".gz" : ".txt"), shard % 2 == 0 ? pack(".gz", text) : text);
    whole += text;
  }
  const std::string expected = train_file({.trainpref = file("whole", whole)});
  EXPECT_TRUE(train_file({.trainpref = folder_ / "shards", .workers = 2}) == expected);
  file("shards/README", "not text to train on\n");
  EXPECT_TRUE(train_file({.trainpref = folder_ / "shards/part-*"}) == expected);
  EXPECT_THAT(refusal({.trainpref = folder_ / "shards/none-*"}), HasSubstr("none-*: No such file"));
}

TEST_F(Formats, JsonLinesGiveOneDocumentEach) {
  const auto options = [&](const std::string& text, const char* key = "text") {
    return PrepOptions{.trainpref = file("a.jsonl.gz", pack(".gz", text)),
                       .tokenizer = {.bpe = "bytes"},
                       .documents = "jsonl",
                       .json_key = key};
  };
  EXPECT_EQ(split_of(run(options("\xEF\xBB\xBF{\"id\": 1, \"text\": \" a\\r\\n\"}\r\n\r\n{\"text\": \"\"}\n"
                                 "{\"meta\": {\"text\": \"no\"}, \"text\": \"\\u00e9\"}")),
                     "train"),
            (Sentences{{' ', 'a', '\r', '\n', 256}, {256}, {0xC3, 0xA9, 256}}));

  const std::string long_line = fmt::format("{{\"body\": \"{}\"}}\n", std::string(2'200'000, 'a'));
  const auto corpus = open_corpus(run(options(long_line + "{\"body\": \"b\"}\n", "body")), "train");
  EXPECT_THAT(test::offsets_of(*corpus), testing::ElementsAre(0, 2'200'001, 2'200'003));

  EXPECT_THAT(refusal(options(long_line + "\n{\"body\": \"b\n", "body")), HasSubstr("a.jsonl.gz, line 3: not JSON"));
  EXPECT_THAT(refusal(options("{\"text\": \"a\"}\n{\"text\": null}\n")), HasSubstr(R"(line 2: "text" is a JSON null)"));
  EXPECT_THAT(refusal(options("[\n{\"text\": \"a\"}]\n")), HasSubstr("line 1: not a JSON object, but an array"));
  EXPECT_THAT(refusal({.trainpref = file("text", "a\n"), .json_key = "body"}), HasSubstr("--json-key has no use"));
}

TEST_F(Formats, JsonLinesMayHaveWhatPythonWrites) {
  const auto options = [&](const std::string& text) {
    return PrepOptions{.trainpref = file("a.jsonl", text), .tokenizer = {.bpe = "bytes"}, .documents = "jsonl"};
  };
  const std::string lines = R"({"score": NaN, "text": "\"NaN", "range": [-Infinity,Infinity, 1e999]}
{"title": "cut \ud83d", "text": "\ud83d\ude00\\ud83d", "rest": "\ude00"})";
  EXPECT_EQ(split_of(run(options(lines)), "train"),
            (Sentences{{'"', 'N', 'a', 'N', 256}, {0xF0, 0x9F, 0x98, 0x80, '\\', 'u', 'd', '8', '3', 'd', 256}}));
  EXPECT_THAT(refusal(options(lines + "\n" + R"({"text": "cut \ud83d"})")), HasSubstr("line 3: the text has half of"));
  EXPECT_THAT(refusal(options(R"({"text": NaN})")), HasSubstr(R"(line 1: "text" is a JSON number)"));
  EXPECT_THAT(refusal(options(R"({"text": "a", "score": nan})")), HasSubstr("line 1: not JSON"));
}

TEST_F(Formats, DataBinsAreConvertedWithTheirDigests) {
  const Path mono = Path(file("mono/dict.txt", "a 1\nb 1\n")).parent_path();
  const Path pair = Path(file("pair/dict.x.txt", "a 1\n")).parent_path();
  file("pair/dict.y.txt", "c 1\nd 1\n");
  world().on_root([&] {
    test::write_data_bin(mono / "train", Sentences(140'000, {2}));
    test::write_data_bin(mono / "train1", {{5, 4, 2}});
    test::write_data_bin(mono / "valid1", {{4, 2}});
    test::write_data_bin(pair / "train.x-y.x", {{4, 2}, {2}});
    test::write_data_bin(pair / "train.x-y.y", {{2}, {5, 4, 2}});
    test::write_data_bin(pair / "test.x-y.x", {{3, 2}});
  });
  const auto expect_same = [](const Corpus& converted, const Corpus& original) {
    EXPECT_EQ(converted.info().path.extension(), ".h5");
    EXPECT_TRUE(test::tokens_of(converted) == test::tokens_of(original));
    EXPECT_TRUE(test::offsets_of(converted) == test::offsets_of(original));
    EXPECT_EQ(converted.info().digest, original.info().digest);
    EXPECT_EQ(converted.info().vocabulary, original.info().vocabulary);
    EXPECT_TRUE(*converted.info().tokenizer == *original.info().tokenizer);
  };
  const Path data = run({.from = mono});
  for (const char* split : {"train", "valid1"}) expect_same(*open_corpus(data, split), *open_corpus(mono, split));
  EXPECT_EQ(std::distance(fs::directory_iterator(data), {}), 3);

  const ParallelCorpus original = open_parallel_corpus(pair, "train", {});
  world().all().barrier();
  run({.from = pair, .destdir = pair});
  const ParallelCorpus converted = open_parallel_corpus(pair, "train", {});
  expect_same(*converted.source, *original.source);
  expect_same(*converted.target, *original.target);
  EXPECT_EQ(open_parallel_corpus(pair, "test", {}).target, nullptr);
  EXPECT_THAT(refusal({.from = mono, .vocab_size = 9}), HasSubstr("--vocab-size"));
  EXPECT_THAT(refusal({.from = mono, .srcdict = "a"}), HasSubstr("--srcdict has no use with --from"));
  EXPECT_THAT(refusal({.from = mono, .tokenizer = {.bpe = "bytes"}}), HasSubstr("does not fit the dictionary"));
}

TEST_F(Formats, FlatTokenFilesAreSortedIntoSplitsByName) {
  file("llmc/web_train_02.bin", llmc_header(20240801, 2) + ids_as<uint32_t>({70'000, 3}));
  file("llmc/web_train_01.bin", llmc_header(20240520, 2) + ids_as<uint16_t>({1, 2}));
  file("llmc/web_val_00.bin", llmc_header(20240520, 1) + ids_as<uint16_t>({4}));
  const Path llmc = run({.from = folder_ / "llmc", .vocab_size = 70'001, .eos_id = 3});
  EXPECT_EQ(split_of(llmc, "train"), (Sentences{{1, 2}, {70'000, 3}}));
  EXPECT_EQ(split_of(llmc, "valid"), (Sentences{{4}}));
  EXPECT_EQ(open_corpus(llmc, "train")->info().vocabulary, (Vocabulary{.size = 70'001, .eos_id = 3}));

  const std::string nano = file("val.bin", ids_as<uint16_t>({'h', 'i', 256}));
  const auto valid = open_corpus(run({.from = nano, .tokenizer = {.bpe = "bytes"}}), "valid");
  EXPECT_EQ(make_tokenizer(*valid->info().tokenizer)->decode(test::tokens_of(*valid)), "hi\n");

  const auto error_of = [&](const std::string& bytes) {
    return refusal({.from = file("bad.bin", bytes), .vocab_size = 99});
  };
  EXPECT_THAT(refusal({.from = nano}), HasSubstr("Give --bpe and its files, or --vocab-size"));
  EXPECT_THAT(refusal({.from = nano, .vocab_size = 256}), HasSubstr("has the id 256"));
  EXPECT_THAT(error_of("abc"), HasSubstr("truncated"));
  EXPECT_THAT(error_of(llmc_header(20240520, INT32_MAX) + "ab"), HasSubstr("truncated"));
  EXPECT_THAT(error_of(llmc_header(20240326, 0)), HasSubstr("not of tokens"));
  std::vector<int32_t> wide(300, 7);
  wide[1] = 8;
  EXPECT_THAT(error_of(ids_as<uint32_t>(wide)), HasSubstr("more than 16 bits"));
}

TEST_F(Formats, MegatronsSentencesAreJoinedIntoItsDocuments) {
  file("web.bin", ids_as<int32_t>({5, 6, 7, 8}));
  file("web.idx", std::string("MMIDIDX\0\0", 9) + ids_as<int64_t>({1}) + '\x04' + ids_as<int64_t>({3, 3}) +
                      ids_as<int32_t>({1, 2, 1}) + ids_as<int64_t>({0, 4, 12}) + ids_as<int64_t>({0, 2, 3}));
  EXPECT_EQ(split_of(run({.from = folder_ / "web", .vocab_size = 9}), "train"), (Sentences{{5, 6, 7}, {8}}));
}

TEST_F(Formats, AUsersMegatronFilesAreConverted) {
  WEFT_REQUIRE_SHARED();
  const Path data = run({.from = shared("data/megatron"), .vocab_size = 50257});
  const auto corpus = open_corpus(data, "train");
  EXPECT_EQ(corpus->info().documents, 1000);
  std::vector<int64_t> offsets(3);
  corpus->read_offsets(0, offsets);
  EXPECT_THAT(offsets, testing::ElementsAre(0, 1411, 1411 + 918));
  const std::vector<int32_t> ids = test::tokens_of(*corpus);
  const std::vector<uint16_t> narrow(ids.begin(), ids.end());
  EXPECT_TRUE(std::string_view(reinterpret_cast<const char*>(narrow.data()), 2 * narrow.size()) ==
              read_file(shared("data/megatron/meg-gpt2-openwebtext_text_document.bin")));
}

}  // namespace
}  // namespace weft
