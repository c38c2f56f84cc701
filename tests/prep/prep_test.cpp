#include "prep/prep.hpp"

#include <sys/resource.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <random>

#include "core/handle.hpp"
#include "core/text.hpp"
#include "corpus/corpus.hpp"
#include "corpus/token_file.hpp"
#include "hdf5/archive.hpp"
#include "support/prep_fixture.hpp"

namespace weft {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;
using test::offsets_of;
using test::Prep;
using test::shared;
using test::tokens_of;
using test::with_gpt2;
using test::world;
using testing::ElementsAre;
using testing::HasSubstr;

constexpr int32_t kByteEos = 256;

std::string as_uint16(std::span<const int32_t> ids) {
  const std::vector<uint16_t> narrow(ids.begin(), ids.end());
  return {reinterpret_cast<const char*>(narrow.data()), 2 * narrow.size()};
}

std::string sha256(const std::string& bytes) {
  const test::TempDir dir;
  test::write_file(dir / "bytes", bytes);
  // NOLINTNEXTLINE(bugprone-command-processor): the path is the test's own
  const Handle<FILE*, ::pclose> program(::popen(("sha256sum < '" + (dir / "bytes").string() + "'").c_str(), "r"));
  std::string digits(16, '\0');
  digits.resize(std::fread(digits.data(), 1, digits.size(), program.get()));
  return digits;
}

TEST_F(Prep, WritesWordsAsFairseqDoes) {
  const Path data = run({.trainpref = file("train", "b a\tb\n\nc <unk> </s> b\n"),
                         .validpref = file("v0", "a z\n") + "," + file("v1", "c\n")});
  EXPECT_EQ(read_file(data / "dict.txt"), "b 3\na 1\nc 1\nmadeupword0000 0\n");
  const auto train = open_corpus(data, "train");
  EXPECT_THAT(tokens_of(*train), ElementsAre(4, 5, 4, 2, 2, 6, 3, 2, 4, 2));
  EXPECT_THAT(offsets_of(*train), ElementsAre(0, 4, 5, 10));
  EXPECT_EQ(train->info().vocabulary, (Vocabulary{.size = 8, .eos_id = 2, .pad_id = 1}));
  EXPECT_EQ(make_tokenizer(*train->info().tokenizer)->decode(tokens_of(*open_corpus(data, "valid"))), "a <unk>\n");
  EXPECT_THAT(tokens_of(*open_corpus(data, "valid1")), ElementsAre(6, 2));
  EXPECT_EQ(hdf5::Archive::open(data / "train.h5").describe("/tokens").type, hdf5::Type::u8);
  EXPECT_EQ(std::distance(fs::directory_iterator(data), {}), 4);
}

TEST_F(Prep, TakesALanguageAndAddsASplitLater) {
  file("text.en", "a b a\n");
  const std::string prefix = folder_ / "text";
  const Path data = run({.trainpref = prefix, .source_lang = "en"});
  run({.testpref = prefix, .source_lang = "en", .destdir = data, .srcdict = data / "dict.en.txt"});
  EXPECT_TRUE(read_file(data / "test.h5") == read_file(data / "train.h5"));
}

TEST_F(Prep, KeepsFilesAsTheyAre) {
  file("books/b/2", "\xFF\r\n");
  file("books/.hidden", "no");
  file("books/c", "");
  file("books/a", "a");
  const Path data = run({.trainpref = (folder_ / "books").string() + "," + file("last", "z\n"),
                         .tokenizer = {.bpe = "bytes"},
                         .documents = "files"});
  const auto train = open_corpus(data, "train");
  EXPECT_THAT(tokens_of(*train), ElementsAre('a', kByteEos, 255, '\r', '\n', kByteEos, kByteEos, 'z', '\n', kByteEos));
  EXPECT_THAT(offsets_of(*train), ElementsAre(0, 2, 6, 7, 10));
}

TEST_F(Prep, ReadsLinesAsPeopleSaveThem) {
  for (const char* bpe : {"none", "bytes"}) {
    const std::string clean =
        read_file(run({.trainpref = file("clean", "é a\n\nb\n"), .tokenizer = {.bpe = bpe}}) / "train.h5");
    for (const char* text :
         {"é a\r\n\r\nb\r\n", "é a\r\rb\r", "\xEF\xBB\xBFé a\n\nb\n", "é a\n\nb", "é a\n\n\uFEFFb\n"}) {
      EXPECT_TRUE(read_file(run({.trainpref = file("my téxt, saved.txt", text), .tokenizer = {.bpe = bpe}}) /
                            "train.h5") == clean)
          << text;
    }
  }
}

// The expected ids and digest are made in one piece, so at every rank count the files are the same.
TEST_F(Prep, DoesNotDependOnRanksOrThreads) {
  std::mt19937 random(1);
  std::vector<std::string> lines(2000);
  for (std::string& line : lines) {
    const size_t words = &line == &lines[700] ? 400'000 : random() % 200;
    for (size_t i = 0; i < words; ++i) line += fmt::format("é{} ", random() % 70'000);
  }
  const std::string text = file("text", join(lines, "\r\n"));
  const Path data = run({.trainpref = text, .workers = 1});
  EXPECT_TRUE(read_file(run({.trainpref = text, .workers = 3}) / "train.h5") == read_file(data / "train.h5"));

  const auto corpus = open_corpus(data, "train");
  const auto tokenizer = make_tokenizer(*corpus->info().tokenizer);
  std::vector<int32_t> ids;
  std::vector<int64_t> offsets{0};
  token_file::Digest digest;
  for (const std::string& line : lines) {
    tokenizer->encode(line, ids);
    ids.push_back(2);
    digest.add_tokens(std::span(ids).subspan(offsets.back()));
    digest.end_document();
    offsets.push_back(std::ssize(ids));
  }
  EXPECT_GT(corpus->info().vocabulary.size, 1 << 16);
  EXPECT_EQ(std::ranges::count(ids, 3), 0);
  EXPECT_TRUE(tokens_of(*corpus) == ids);
  EXPECT_TRUE(offsets_of(*corpus) == offsets);
  EXPECT_EQ(corpus->info().digest, digest.value());
}

TEST_F(Prep, RefusesBadText) {
  const std::string good = file("good", "a\n");
  const auto error_of = [&](const std::string& text) {
    return refusal({.trainpref = good, .validpref = file("bad", text)});
  };
  EXPECT_THAT(error_of(""), HasSubstr("bad holds no text"));
  EXPECT_THAT(error_of("\n \n"), HasSubstr("bad holds no text"));
  for (const std::string& text : {"\xFF\xFEh\0i\0"s, "h\0i\0\n\0"s, "\x34\x04\x30\x04 \0\x3D\x04\x35\x04\x42\x04\n\0"s})
    EXPECT_THAT(error_of(text), testing::ContainsRegex("bad, line 1: .*UTF-16"));
  EXPECT_THAT(error_of("\x1F\x8B\x08"), testing::ContainsRegex("bad, line 1: .*Unpack"));
  EXPECT_THAT(error_of("a\r\nb\ncaf\xE9\n"), HasSubstr("bad, line 3: byte 0xE9 is not UTF-8"));
  EXPECT_THAT(refusal({.trainpref = file("wide", "h\0i\0"s), .documents = "files"}), HasSubstr("wide, line 1: a NUL"));
  EXPECT_THAT(error_of(join(std::vector(30'001, std::string(99, 'a')), "\n") + "\xC3"), HasSubstr("bad, line 30001:"));
  EXPECT_THAT(refusal({.trainpref = file("blank", " \n")}), HasSubstr("blank holds no text"));
  EXPECT_THAT(refusal({.trainpref = folder_ / "absent"}), HasSubstr("absent: No such file"));
  EXPECT_THAT(refusal({.trainpref = good, .srcdict = good}), HasSubstr("good, line 1: expected a symbol"));
  EXPECT_THAT(refusal({.trainpref = good, .destdir = good}), HasSubstr("Choose another --destdir"));
}

TEST_F(Prep, TakesNoTextForAnArchive) {
  for (const std::string& line : {std::string(257, 'a') + "ustar", "BZh91AY&SY"s, "PK\x03\x04"s})
    EXPECT_THAT(offsets_of(*open_corpus(run({.trainpref = file("text", line)}), "train")), ElementsAre(0, 2));
}

// The files have several chunks.
TEST_F(Prep, ACarriageReturnEndsLinesOnlyInAFileWithNoLineFeed) {
  const auto text = [](const char* end) { return join(std::vector(25'000, std::string(99, 'a')), end) + end; };
  EXPECT_TRUE(read_file(run({.trainpref = file("mac", text("\r"))}) / "train.h5") ==
              read_file(run({.trainpref = file("unix", text("\n"))}) / "train.h5"));
  EXPECT_THAT(refusal({.trainpref = file("mac", text("\r") + "\xFF")}), HasSubstr("mac, line 25001: byte 0xFF"));
  for (const char* bpe : {"none", "bytes"}) {
    EXPECT_THAT(refusal({.trainpref = file("stray", text("\r\n") + "a\rb"), .tokenizer = {.bpe = bpe}}),
                HasSubstr("stray, line 25001: a carriage return"));
  }
}

TEST_F(Prep, RefusesFlagsThatWouldDoNothing) {
  const std::string text = file("text", "a\n");
  EXPECT_THAT(refusal({}), HasSubstr("--trainpref"));
  EXPECT_THAT(refusal({.validpref = text}), HasSubstr("--srcdict"));
  EXPECT_THAT(refusal({.trainpref = text, .tokenizer = {.bpe = "other"}}), HasSubstr("--bpe other"));
  EXPECT_THAT(refusal({.trainpref = text, .documents = "other"}), HasSubstr("--documents other"));
  EXPECT_THAT(refusal({.trainpref = text, .tokenizer = {.bpe = "gpt2"}}), HasSubstr("needs --gpt2-encoder-json"));
  EXPECT_THAT(refusal({.trainpref = text, .tokenizer = {.gpt2_vocab_bpe = text}}), HasSubstr("--gpt2-vocab-bpe needs"));
  EXPECT_THAT(refusal({.trainpref = text, .tokenizer = {.bpe = "bytes"}, .srcdict = text}), HasSubstr("--srcdict"));
  EXPECT_THAT(refusal({.trainpref = text, .tokenizer = {.bpe = "bytes"}, .nwordssrc = 9}), HasSubstr("--nwordssrc"));
  EXPECT_THAT(refusal({.trainpref = text, .srcdict = text, .thresholdsrc = 2}), HasSubstr("--thresholdsrc"));
  EXPECT_THAT(refusal({.trainpref = text, .padding_factor = 0}), HasSubstr("--padding-factor"));
  EXPECT_THAT(refusal({.trainpref = text, .workers = -1}), HasSubstr("--workers"));
}

TEST_F(Prep, OverwritesNothing) {
  for (const char* name : {"valid.h5", "dict.txt"}) {
    const Path precious = file(fmt::format("with {0}/{0}", name), "precious");
    const std::string text = file("text", "a\n");
    EXPECT_THAT(refusal({.trainpref = text, .validpref = text, .destdir = precious.parent_path()}),
                HasSubstr(name + " already exists"s));
    EXPECT_EQ(read_file(precious), "precious");
    EXPECT_EQ(std::distance(fs::directory_iterator(precious.parent_path()), {}), 1);
  }
}

// A limit on the size of files stands in for a full disk.
TEST_F(Prep, LeavesNothingOnAFullDisk) {
  const std::string text = file("text", std::string(100'000, 'a'));
  rlimit original{};
  ::getrlimit(RLIMIT_FSIZE, &original);
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  for (const rlim_t bytes : {1000, 201'000}) {  // too little for the spool, and for the token file
    const rlimit limit{bytes, original.rlim_max};
    ::setrlimit(RLIMIT_FSIZE, &limit);
    EXPECT_THAT([&] { run({.trainpref = text, .destdir = folder_ / "full", .tokenizer = {.bpe = "bytes"}}); },
                testing::ThrowsMessage<SharedError>(HasSubstr("File too large")));
    ::setrlimit(RLIMIT_FSIZE, &original);
    EXPECT_FALSE(world().is_root() && fs::exists(folder_ / "full"));
  }
  std::signal(SIGXFSZ, handler);
}

TEST_F(Prep, RefusesAFolderThatRanksDoNotShare) {
  if (world().size() == 1) return;
  EXPECT_THAT(refusal({.trainpref = file("text", "a\n"), .destdir = own_ / "private"}), HasSubstr("shared --destdir"));
  EXPECT_FALSE(fs::exists(own_ / "private"));
}

TEST_F(Prep, MatchesFairseqPreprocess) {
  WEFT_REQUIRE_SHARED();
  for (const std::string run_name : {"reference/lm-gpt3", "reference/lm-postnorm"}) {
    const Path data = run({.trainpref = shared(run_name + "/text")});
    EXPECT_EQ(read_file(data / "dict.txt"), read_file(shared(run_name + "/data-bin/dict.txt")));
    EXPECT_TRUE(as_uint16(tokens_of(*open_corpus(data, "train"))) ==
                read_file(shared(run_name + "/data-bin/train.bin")));
  }
  const Path data = run({.trainpref = shared("data/wikitext-2/wiki.train.tokens")});
  EXPECT_TRUE(read_file(data / "dict.txt") == read_file(shared("data/wikitext-2/fairseq-dict.txt")));
  EXPECT_EQ(open_corpus(data, "train")->info().tokens, 2'088'628);
}

// The hashes are of tiktoken's ids.
TEST_F(Prep, MatchesGpt2) {
  WEFT_REQUIRE_SHARED();
  const Path data = run(with_gpt2({.trainpref = shared("data/tinyshakespeare/input.txt"),
                                   .validpref = shared("data/wikitext-2-raw/wiki.valid.raw"),
                                   .testpref = shared("data/wikitext-2-raw/wiki.test.raw"),
                                   .documents = "files"}));
  for (const auto& [name, hash] :
       {std::pair{"train", "25c01b32b32f4189"}, {"valid", "ba1fa893453dd6e4"}, {"test", "7fead09117d65b36"}}) {
    std::vector<int32_t> ids = tokens_of(*open_corpus(data, name));
    EXPECT_EQ(ids.back(), 50256);
    ids.pop_back();
    EXPECT_EQ(sha256(as_uint16(ids)), hash);
  }
}

TEST_F(Prep, MatchesFairseqsRecipeForGpt2) {
  WEFT_REQUIRE_SHARED();
  const Path data =
      run(with_gpt2({.trainpref = file("text", " Hello world! \n \n"), .srcdict = shared("data/gpt2-bpe/dict.txt")}));
  const auto corpus = open_corpus(data, "train");
  EXPECT_THAT(tokens_of(*corpus), ElementsAre(31414, 232, 328, 2, 2));  // RoBERTa's ids
  EXPECT_EQ(make_tokenizer(*corpus->info().tokenizer)->decode(tokens_of(*corpus)), "Hello world!\n\n");
}

}  // namespace
}  // namespace weft
