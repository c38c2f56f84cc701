#include "core/lines.hpp"

#include "core/file.hpp"
#include "support/files.hpp"

namespace weft {
namespace {

using namespace std::string_literals;
using test::input_error_of;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

std::vector<std::string> lines_of(const std::string& text, const lines::Rules& rules = {}) {
  std::vector<std::string> found;
  lines::for_each(text, rules, "file", [&](std::string_view line, int64_t number) {
    found.emplace_back(line);
    EXPECT_EQ(number, std::ssize(found));
  });
  return found;
}

std::string error_of(const std::string& text, const lines::Rules& rules = {}) {
  return input_error_of([&] { lines_of(text, rules); });
}

TEST(Lines, AreReadAsEditorsSaveThem) {
  for (const char* text : {"é a\n\nb\n", "é a\r\n\r\nb\r\n", "é a\r\n\nb", "é a\r\rb\r", "\uFEFFé a\n\n\uFEFF\uFEFFb\n",
                           "é a\r\n\r\nb\r\n\x1A", "é a\n\nb\n\uFEFF"}) {
    EXPECT_THAT(lines_of(text), ElementsAre("é a", "", "b")) << text;
  }
  EXPECT_THAT(lines_of(""), ElementsAre());
}

TEST(Lines, EndAtNoOtherCharacter) {
  const std::string line = "a\v\f\x1A\x1C\u0085\u2028\u2029\uFEFFb";
  EXPECT_THAT(lines_of(line + "\n"), ElementsAre(line));
}

TEST(Lines, AStrayCarriageReturnIsRefusedWithItsLine) {
  for (const char* text : {"a\nb\rc\n", "a\r\nb\r\r\n", "a\nb\r"})
    EXPECT_THAT(error_of(text), HasSubstr("file, line 2: a carriage return")) << text;
  EXPECT_THAT(lines_of("a\nb\rc\r\n", {.cr_ends_line = true}), ElementsAre("a", "b", "c"));
}

TEST(Lines, OtherEncodingsAreRefusedWithTheirLine) {
  EXPECT_THAT(error_of("a\r\ncaf\xE9\r\n"), AllOf(HasSubstr("file, line 2: byte 0xE9"), HasSubstr("iconv")));
  EXPECT_THAT(error_of("a\rb\rcaf\xC3"), HasSubstr("file, line 3: byte 0xC3"));
  EXPECT_THAT(error_of("a\0\r\0\n\0"s), AllOf(HasSubstr("file, line 1: a NUL"), HasSubstr("UTF-16")));
  EXPECT_THAT(lines_of("caf\xE9\r\n", {.content = lines::Content::bytes}), ElementsAre("caf\xE9"));
  EXPECT_THAT(error_of("\xFF\xFEh\0"s, {.content = lines::Content::bytes}), HasSubstr("a NUL"));

  const test::TempDir dir;
  test::write_file(dir / "a.json", "{\n\"caf\xE9\": 1}");
  EXPECT_THAT(input_error_of([&] { read_text_file(dir / "a.json"); }), HasSubstr("a.json, line 2: byte 0xE9"));
}

TEST(Lines, OfSymbolsKeepEveryCharacter) {
  EXPECT_THAT(lines_of("\uFEFF\uFEFFa 1\r\n\r 2\n\uFEFF\0 3"s, {.content = lines::Content::symbols}),
              ElementsAre("\uFEFFa 1", "\r 2", "\uFEFF\0 3"s));
}

TEST(Lines, ASliceIsNotTakenForAWholeFile) {
  std::string text = "\uFEFFa\r\nb\x1A";
  lines::normalize(text, {.starts_line = false, .ends_file = false}, {"file"});
  EXPECT_EQ(text, "\uFEFFa\nb\x1A");
  text = "\x1A";
  lines::normalize(text, {.starts_line = false}, {"file"});
  EXPECT_EQ(text, "\n");
}

}  // namespace
}  // namespace weft
