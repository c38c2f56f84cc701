#include "tokenize/tokenizer.hpp"
#include "core/text.hpp"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <random>

#include "core/handle.hpp"
#include "prep/text_encoder.hpp"
#include "support/files.hpp"
#include "tokenize/dictionary.hpp"
#include "tokenize/gpt2_split.hpp"

namespace weft {
namespace {

using test::input_error_of;
using testing::ElementsAre;
using testing::HasSubstr;

std::string awkward_text(std::mt19937& random, size_t characters) {
  static const std::vector<std::string> alphabet{
      " ", " ", " ", "\n", "\r", "\r\n", "\t", "\x1C", "\u0085", "\u00A0", "\u3000", "'",  "'",      "s", "re",
      "l", "S", "d", "é",  "字", "7",    "½",  "٣",    ".",      "-",      "\u0301", "😀", "\u200B", "𝒜"};
  std::string text = "a";
  for (size_t i = 0; i < characters; ++i) text += alphabet[random() % alphabet.size()];
  return text;
}

std::vector<std::string> gpt2_pieces(std::string_view text) {
  const gpt2::Splitter splitter;
  std::vector<std::string> pieces;
  for (size_t at = 0; at < text.size(); at += pieces.back().size()) {
    pieces.emplace_back(text.substr(at, splitter.end_of_piece(text, at) - at));
  }
  return pieces;
}

std::vector<std::string> words_of(std::string_view text) {
  std::vector<std::string> words;
  unicode::for_each_word(text, [&](std::string_view word) { words.emplace_back(word); });
  return words;
}

std::vector<int32_t> encode(Tokenizer& tokenizer, std::string_view text) {
  std::vector<int32_t> ids;
  tokenizer.encode(text, ids);
  return ids;
}

TokenizerSpec gpt2_spec() {
  const Path folder = test::shared_dir() / "data/gpt2-bpe";
  return {"gpt2", {{kEncoderRole, read_file(folder / "encoder.json")}, {kMergesRole, read_file(folder / "vocab.bpe")}}};
}

TEST(Unicode, FindsInvalidBytes) {
  EXPECT_EQ(unicode::find_invalid("plain text, é, 字, 😀, \xF4\x8F\xBF\xBF"), std::string::npos);
  for (const char* bad : {"\x80", "\xC0\x80", "\xC3", "\xC3z", "\xE0\x9F\xBF", "\xED\xA0\x80", "\xF4\x90\x80\x80"}) {
    EXPECT_EQ(unicode::find_invalid(std::string("0123456789") + bad), 10);
  }
}

TEST(Unicode, SplitsWordsAsPythonDoes) {
  EXPECT_THAT(words_of(" a\u00A0b\x1F\u2003c\u200Bd\u3000\v"), ElementsAre("a", "b", "c\u200Bd"));
  EXPECT_EQ(unicode::strip_left(unicode::strip_right("\u0085 é\u2028 à\u00A0\t")), "é\u2028 à");
}

TEST(Dictionary, KeepsAFirstSymbolThatLooksLikeAByteOrderMark) {
  const std::string symbol = "\xEF\xBB\xBFword";
  const Dictionary dictionary = Dictionary::parse("\xEF\xBB\xBF" + symbol + " 7\n", "dict.txt");
  EXPECT_EQ(Dictionary::parse(dictionary.text(), "dict.txt").symbol_of(4), symbol);
}

TEST(Dictionary, IsBuiltByFairseqsRules) {
  WordCounts counted;
  for (const auto& [word, count] :
       {std::pair{"é", 2}, {"z", 2}, {"Z", 2}, {"<pad>", 9}, {"madeupword0000", 3}, {"a", 1}}) {
    counted.add(word, count);
  }
  EXPECT_EQ(Dictionary::build(counted, {.padding_factor = 5}).text(),
            "madeupword0000 3\nZ 2\nz 2\né 2\na 1\nmadeupword0001 0\n");
  EXPECT_EQ(Dictionary::build(counted, {.threshold = 2}).text(), "madeupword0000 3\nZ 2\nz 2\né 2\n");
  EXPECT_EQ(Dictionary::build(counted, {.words = 6, .padding_factor = 1}).text(), "madeupword0000 3\nZ 2\n");
}

TEST(Dictionary, IsReadByFairseqsRules) {
  const Dictionary dictionary = Dictionary::parse("\xEF\xBB\xBFx 5\r\ny z 4 \nx 1 #fairseq:overwrite\n\n", "dict");
  EXPECT_EQ(dictionary.vocabulary().size, 7);
  EXPECT_EQ(dictionary.id_of("y z"), 5);
  EXPECT_EQ(dictionary.id_of("x"), 6);
  EXPECT_EQ(dictionary.symbol_of(4), "x");
  EXPECT_EQ(dictionary.text(), "x 5\ny z 4\nx 1 #fairseq:overwrite\n");
  EXPECT_EQ(Dictionary::parse("x 5\ry 4\r", "dict").text(), "x 5\ny 4\n");
  for (const char* odd : {"\r 1\n", "x 2\n\uFEFFx 1\n"}) EXPECT_EQ(Dictionary::parse(odd, "dict").text(), odd);
  const auto error_of = [](const char* text) { return input_error_of([&] { Dictionary::parse(text, "dict"); }); };
  EXPECT_THAT(error_of("a 1\na 2\n"), HasSubstr("dict, line 2: 'a' already has an id"));
  EXPECT_THAT(error_of("a 1\n\xFF 2\n"), HasSubstr("dict, line 2: byte 0xFF is not UTF-8"));
  for (const char* text : {"a\n", "a\t1\n", "a 1.5\n", "\na 1"})
    EXPECT_THAT(error_of(text), HasSubstr("line 1: expected"));
}

TEST(Tokenizer, BytesTakeAnything) {
  const auto tokenizer = make_tokenizer({"bytes", {}});
  EXPECT_EQ(tokenizer->vocabulary(), (Vocabulary{.size = 257, .eos_id = 256}));
  EXPECT_THAT(encode(*tokenizer, std::string_view("\0\xFF", 2)), ElementsAre(0, 255));
  EXPECT_EQ(tokenizer->decode(std::vector{255, 256}), "\xFF\n");
}

TEST(Tokenizer, RefusesWhatItCannotRebuild) {
  EXPECT_THAT(input_error_of([] { make_tokenizer({}); }), HasSubstr("no tokenizer"));
  EXPECT_THAT(input_error_of([] { make_tokenizer({"other", {}}); }), HasSubstr("'other'"));
  EXPECT_THAT(input_error_of([] { make_tokenizer({"none", {}}); }), HasSubstr("lacks its dict.txt"));
}

TEST(Gpt2, SplitsAsItsPatternDoes) {
  int error = 0;
  PCRE2_SIZE offset = 0;
  const char* source = R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\p{White_Space}\p{L}\p{N}]+|)"
                       R"(\p{White_Space}+(?!\P{White_Space})|\p{White_Space}+)";
  const Handle<pcre2_code*, pcre2_code_free> pattern(
      pcre2_compile(reinterpret_cast<PCRE2_SPTR>(source), PCRE2_ZERO_TERMINATED, PCRE2_UTF, &error, &offset, nullptr));
  if (pattern.get() == nullptr) GTEST_SKIP() << "needs PCRE2 10.40 for \\p{White_Space}";
  const Handle<pcre2_match_data*, pcre2_match_data_free> match(pcre2_match_data_create(1, nullptr));
  std::mt19937 random(1);
  for (int trial = 0; trial < 3000; ++trial) {
    const std::string text = awkward_text(random, random() % 30).substr(1);
    std::vector<std::string> expected;
    for (size_t at = 0; at < text.size(); at += expected.back().size()) {
      ASSERT_EQ(pcre2_match(pattern.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), at, PCRE2_ANCHORED,
                            match.get(), nullptr),
                1);
      expected.push_back(text.substr(at, pcre2_get_ovector_pointer(match.get())[1] - at));
    }
    ASSERT_EQ(gpt2_pieces(text), expected);
  }
}

TEST(Gpt2, DecodesWhatItEncodes) {
  WEFT_REQUIRE_SHARED();
  const auto tokenizer = make_tokenizer(gpt2_spec());
  EXPECT_EQ(tokenizer->vocabulary(), (Vocabulary{.size = 50257, .eos_id = 50256}));
  EXPECT_THAT(encode(*tokenizer, "Hello world!"), ElementsAre(15496, 995, 0));
  std::mt19937 random(1);
  std::string text = awkward_text(random, 5000) + "<|endoftext|>" + std::string(200'000, 'a');
  for (int i = 0; i < 5000; ++i) text += static_cast<char>(random());
  for (int i = 0; i < 520'000; ++i) text += fmt::format(" {}", i);  // more pieces than the cache holds
  EXPECT_TRUE(tokenizer->decode(encode(*tokenizer, text)) == text);
}

TEST(Gpt2, RefusesDamagedFiles) {
  WEFT_REQUIRE_SHARED();
  const TokenizerSpec good = gpt2_spec();
  const auto error_of = [&](const char* role, const std::string& contents) {
    TokenizerSpec spec = good;
    spec.files[role] = contents;
    return input_error_of([&] { make_tokenizer(spec); });
  };
  const std::string& merges = good.files.at(kMergesRole);
  EXPECT_THAT(error_of(kEncoderRole, merges), HasSubstr("encoder.json is not a JSON object"));
  EXPECT_THAT(error_of(kEncoderRole, R"({"a": 9999999999})"), HasSubstr("'a' needs an id"));
  EXPECT_THAT(error_of(kEncoderRole, R"({"<|endoftext|>": 0})"), HasSubstr("some of the 256 bytes"));
  EXPECT_THAT(error_of(kMergesRole, "#version: 0.2\nh e\nh\n"), HasSubstr("vocab.bpe, line 3"));
  EXPECT_EQ(error_of(kMergesRole, join(split(merges, '\n'), "\r")), "");
  EXPECT_THAT(error_of(kMergesRole, merges.substr(0, merges.find('\n', 1000))), HasSubstr("vocab.bpe is truncated"));
}

// Chunks of a few bytes put a cut at nearly every place where one is allowed.
TEST(TextSource, CutsOnlyWhereTokenizersAllow) {
  const test::TempDir dir;
  std::mt19937 random(1);
  for (int trial = 0; trial < 120; ++trial) {
    const bool gpt2 = trial % 2 == 0;
    const bool lines = trial % 4 < 2;
    const auto pieces_of = [&](std::string_view text) {
      std::vector<std::string> pieces;
      for (size_t at = 0, end = 0; at < text.size(); at = end + 1) {
        end = std::min(lines ? text.find('\n', at) : text.size(), text.size());
        for (auto& piece : (gpt2 ? gpt2_pieces : words_of)(text.substr(at, end - at))) pieces.push_back(piece);
        if (end < text.size()) pieces.emplace_back();
      }
      return pieces;
    };
    std::string text = awkward_text(random, random() % 400);
    // Lines end with CR alone, or else with LF and CRLF.
    if (lines && trial % 8 < 4) std::ranges::replace(text, '\n', '\r');
    for (size_t at = 0; lines && trial % 8 >= 4 && at < text.size(); ++at) {
      if (text[at] == '\r' && text[at + 1] != '\n') text[at] = '\n';
    }
    test::write_file(dir / "text", text);
    TextRules rules = text_rules(gpt2 ? "gpt2" : "none", lines);
    Chunk chunk;
    const TextSource uncut(find_text_files(dir / "text"), rules);
    TextSource::Reader(uncut).read(0, chunk);
    const std::string whole = chunk.text;

    rules.chunk_bytes = 1 + static_cast<int64_t>(random() % 9);
    const TextSource source(find_text_files(dir / "text"), rules);
    std::string joined;
    std::vector<std::string> pieces;
    for (int part = 0; part < 3; ++part) {
      for (int64_t index = source.share(part, 3).begin; index < source.share(part, 3).end; ++index) {
        TextSource::Reader(source).read(index, chunk);
        ASSERT_TRUE(!lines || chunk.text.empty() || chunk.starts_line == (index == 0 || joined.back() == '\n'));
        ASSERT_EQ(chunk.ends_file, index + 1 == source.chunks());
        joined += chunk.text;
        for (auto& piece : pieces_of(chunk.text)) pieces.push_back(piece);
      }
    }
    ASSERT_EQ(joined, lines ? whole : text);
    ASSERT_EQ(pieces, pieces_of(whole));
  }
}

TEST(TextSource, BoundsChunksOfAnEndlessWord) {
  const test::TempDir dir;
  std::string text;
  for (int i = 0; i < 100; ++i) text += "字";
  test::write_file(dir / "text", text);
  TextRules rules = text_rules("none", false);
  rules.chunk_bytes = rules.longest_run = 16;
  const TextSource source(find_text_files(dir / "text"), rules);
  std::string joined;
  Chunk chunk;
  for (int64_t index = 0; index < source.chunks(); ++index) {
    TextSource::Reader(source).read(index, chunk);
    EXPECT_LE(chunk.text.size(), 32);
    EXPECT_TRUE(index > 0 || chunk.ends_inside_run);
    joined += chunk.text;
  }
  EXPECT_EQ(joined, text);
}

TEST(TextSource, GivesWholeRecordsUpToTheLimitAndNamesALongerOne) {
  constexpr int64_t kLongest = 40;
  const test::TempDir dir;
  std::mt19937 random(5);
  for (int trial = 0; trial < 300; ++trial) {
    const std::string end = std::array{"\n", "\r\n", "\r"}[trial % 3];
    const uint64_t too_long = random() % 12;  // a line's number, in some trials
    std::string text;
    std::string expected;
    for (uint64_t number = 1; number <= 6; ++number) {
      const uint64_t bytes = number == too_long ? kLongest + 1 + random() % 2 * 50
                                                : std::min<uint64_t>(random() % 60 + number / 6, kLongest);
      const std::string line(bytes, static_cast<char>('a' + number));
      text += line + (number < 6 || trial % 2 == 0 ? end : "");
      expected += line + "\n";
    }
    test::write_file(dir / "text", text);
    const TextSource source(find_text_files(dir / "text"), {.can_cut = never_cut,
                                                            .chunk_bytes = static_cast<int64_t>(1 + random() % 30),
                                                            .longest_run = kLongest,
                                                            .conversations = true});
    std::string joined;
    const std::string error = test::input_error_of([&] {
      Chunk chunk;
      for (int64_t index = 0; index < source.chunks(); ++index) {
        TextSource::Reader(source).read(index, chunk);
        EXPECT_TRUE(chunk.text.empty() || chunk.text.ends_with('\n'));
        joined += chunk.text;
      }
    });
    if (too_long >= 1 && too_long <= 6) {
      ASSERT_THAT(error, testing::HasSubstr(fmt::format("text, line {}: it has more than 40", too_long))) << text;
    } else {
      ASSERT_EQ(joined, expected) << error;
    }
  }
}

}  // namespace
}  // namespace weft
