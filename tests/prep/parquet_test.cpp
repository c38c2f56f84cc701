// `weft prep` on the files that parquet/record.py wrote with pyarrow.

#include <cstring>
#include <random>

#include "chat/chat_model.hpp"
#include "support/program.hpp"

namespace weft::test {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;
using testing::AllOf;
using testing::HasSubstr;

// As in record.py, without the nulls.
std::string json_lines(int rows) {
  std::string lines;
  for (int row = 0; row < rows; ++row) {
    std::string text = "Ferry " + std::to_string(row) + " to \"Åbo\"\t東京\\\r\n\0\x1f "s;
    for (int turn = 0; turn < row % 7 * 1500; ++turn) text += "and back ";
    if (row % 10 != 3) lines += nlohmann::json{{"text", row == 50 ? "" : text}}.dump() + "\n";
  }
  return lines;
}

// Unused bytes before the footer make a file large enough to be read in several parts.
std::string padded(std::string file, size_t bytes) {
  uint32_t footer = 0;
  std::memcpy(&footer, file.data() + file.size() - 8, sizeof footer);
  return file.insert(file.size() - 8 - footer, bytes, '\0');
}

class Parquet : public ProgramTest {
 protected:
  void SetUp() override {
    if (!WEFT_HAS_PARQUET) GTEST_SKIP() << "built without Arrow";
    fs::copy(source_dir() / "tests/prep/parquet", dir_.path());
  }

  std::string prepared(const std::string& flags, const std::string& layout = "1") {
    fs::remove_all(dir_ / "data");
    log_ = succeed("prep --destdir data " + flags, layout).all();
    return read_file(dir_ / "data/train.h5");
  }

  std::string refusal(const std::string& flags, const std::string& layout = "1") const {
    const Outcome outcome = run("prep --destdir refused " + flags, layout);
    EXPECT_EQ(outcome.exit_code, 2) << flags;
    EXPECT_FALSE(fs::exists(dir_ / "refused"));
    return outcome.errors;
  }

  std::string log_;
};

TEST_F(Parquet, GivesTheIdsOfJsonLinesOnAnyRanks) {
  write_file(dir_ / "texts.jsonl", json_lines(100));
  const std::string expected = prepared("--trainpref texts.jsonl");
  EXPECT_TRUE(prepared("--trainpref texts.parquet --workers 1") == expected);
  EXPECT_THAT(log_, AllOf(HasSubstr("left out 10 null rows"), HasSubstr("90 documents")));
  write_file(dir_ / "parts.PARQUET", padded(read_file(dir_ / "texts.parquet"), 40 << 20));
  EXPECT_TRUE(prepared("--trainpref parts.PARQUET --workers 2", "3") == expected);
}

TEST_F(Parquet, TakesEveryKindOfString) {
  write_file(dir_ / "few.jsonl", json_lines(4));
  const std::string expected = prepared("--bpe bytes --trainpref few.jsonl");
  for (const std::string column : {"large", "view", "dictionary", "binary"})
    EXPECT_TRUE(prepared("--bpe bytes --trainpref kinds.parquet --json-key " + column) == expected) << column;
}

TEST_F(Parquet, NamesTheColumnOrRowAtFault) {
  EXPECT_THAT(refusal("--trainpref texts.parquet --json-key body"),
              AllOf(HasSubstr(R"(texts.parquet has no column "body")"), HasSubstr(R"("meta", "text", "id")")));
  EXPECT_THAT(refusal("--trainpref texts.parquet --json-key id"), HasSubstr(R"(has int64 in its column "id")"));
  EXPECT_THAT(refusal("--trainpref chat.parquet"), HasSubstr("--documents chat"));
  EXPECT_THAT(refusal("--trainpref texts.parquet --documents lines"), HasSubstr("Leave out --documents"));
  EXPECT_THAT(refusal("--trainpref latin.parquet"), HasSubstr("latin.parquet, row 77: byte 0xE9 is not UTF-8"));
  write_file(dir_ / "parts.parquet", padded(read_file(dir_ / "latin.parquet"), 40 << 20));
  EXPECT_THAT(refusal("--trainpref parts.parquet", "2"), HasSubstr("parts.parquet, row 77: byte 0xE9"));
}

// This file's pages have checksums, so no flipped bit may change the text.
TEST_F(Parquet, RefusesDamage) {
  const std::string sound = read_file(dir_ / "texts.parquet");
  for (const size_t kept : {size_t{0}, sound.size() / 2, sound.size() - 1}) {
    write_file(dir_ / "cut.parquet", sound.substr(0, kept));
    EXPECT_THAT(refusal("--trainpref cut.parquet"), HasSubstr("cut.parquet cannot be read as Parquet"));
  }
  std::string damaged = sound;
  damaged.at(damaged.find("Ferry 30")) ^= 1;
  write_file(dir_ / "page.parquet", damaged);
  EXPECT_THAT(refusal("--trainpref page.parquet"), HasSubstr("page.parquet cannot be read as Parquet from row 31 on"));

  const std::string expected = prepared("--trainpref texts.parquet");
  std::mt19937 random(1);
  for (int trial = 0; trial < 8; ++trial) {
    damaged = sound;
    const int bit = 1 << random() % 8;
    char& byte = damaged[random() % sound.size()];
    byte = static_cast<char>(byte ^ bit);
    write_file(dir_ / "bit.parquet", damaged);
    const std::string folder = "bit" + std::to_string(trial);
    const Outcome outcome = run("prep --trainpref bit.parquet --destdir " + folder);
    EXPECT_TRUE(outcome.exit_code == 0 ? read_file(dir_ / folder / "train.h5") == expected
                                       : outcome.exit_code == 2 && !fs::exists(dir_ / folder))
        << outcome.all();
  }
}

TEST_F(Parquet, ConversationsAreThoseOfJsonLines) {
  make_base_model(dir_ / "base");
  write_file(dir_ / "own.jinja",
             "{% for m in messages %}{{ '<|body|>' if m.role == 'assistant' else '<|head|>' }}{{ m.content }}"
             "{{ m.tool_calls | tojson if 'tool_calls' in m }}<|end|>{% endfor %}"
             "{% if add_generation_prompt %}<|body|>{% endif %}");
  write_file(dir_ / "chat.jsonl",
             R"({"system": "be brief", "messages": [{"role": "user", "content": "we \"go\"\n"}, )"
             R"({"role": "assistant", "content": "now"}]})"
             "\n"
             R"({"messages": [{"role": "user", "content": "fare"}, {"role": "assistant", "tool_calls": [)"
             R"({"function": {"name": "fare", "arguments": {"euros": 2.0, "seats": 3, "back": true}}}]}]})");
  const std::string flags = "--model base --chat-template own.jinja --documents chat --trainpref ";
  EXPECT_TRUE(prepared(flags + "chat.parquet") == prepared(flags + "chat.jsonl"));
  EXPECT_THAT(refusal(flags + "unknown_role.parquet"), HasSubstr("unknown_role.parquet, row 4: message 1 has the"));
  EXPECT_THAT(refusal(flags + "texts.parquet"), HasSubstr("texts.parquet has no conversations"));
}

using WithoutArrow = ProgramTest;

TEST_F(WithoutArrow, ParquetIsRefusedWithTheCure) {
  fs::copy(weft_command("").front(), dir_ / "weft");
  const Path file = source_dir() / "tests/prep/parquet/texts.parquet";
  const Outcome outcome = Process({"./weft", "prep", "--trainpref", file}, launch()).finish();
  EXPECT_EQ(outcome.exit_code, 2);
  EXPECT_THAT(outcome.errors, AllOf(HasSubstr("texts.parquet is a Parquet file"), HasSubstr("pip install pyarrow")));
}

// Its rows are 60 GB of one entry of a dictionary.
TEST_F(Parquet, IsLimitedLikeOtherCompressedData) {
  EXPECT_THAT(refusal("--bpe bytes --trainpref bomb.parquet"),
              HasSubstr("bomb.parquet unpacks to more than 2048 times"));
}

}  // namespace
}  // namespace weft::test
