// SentencePiece models on which the library itself would read out of bounds.

#include <gmock/gmock.h>

#include <cmath>

#include "support/files.hpp"
#include "tokenize/sentencepiece.hpp"

namespace weft {
namespace {

using testing::HasSubstr;

// A field of a protocol buffer that has a length.
std::string field(int number, const std::string& bytes) {
  std::string encoded(1, static_cast<char>(number << 3 | 2));
  size_t size = bytes.size();
  for (; size >= 0x80; size >>= 7) encoded += static_cast<char>(size | 0x80);
  return encoded + static_cast<char>(size) + bytes;
}

template <class T>
std::string raw(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

enum Type : char { normal = 1, unknown, user_defined = 4 };

std::string piece(const std::string& text, Type type = normal, float score = -1) {
  return field(1, field(1, text) + '\x15' + raw(score) + '\x18' + static_cast<char>(type));
}

// A trie whose one key is "a", with that node's base and the place of its text.
std::string table(uint32_t base, uint32_t text, const std::string& texts = std::string("b\0", 2)) {
  std::array<uint32_t, 256> units{};
  units.fill(0x80000000);
  units[0] = 1 << 10;
  constexpr uint32_t kNode = 1 ^ 'a';
  units[kNode] = (kNode ^ base) << 10 | 0x100 | 'a';
  if (base < units.size()) units.at(base) |= text;
  return field(2, raw(uint32_t{sizeof units}) + raw(units) + texts);
}

std::string outcome(const std::string& more) {
  std::string symbols;
  const std::string error = test::input_error_of([&] {
    const auto tokenizer = make_sentencepiece(piece("<unk>", unknown) + piece("▁a") + piece("▁b") + more, "x.model");
    std::vector<int32_t> ids;
    tokenizer->encode("a", ids);
    symbols = tokenizer->symbols(ids);
  });
  return symbols + error;
}

TEST(DamagedModels, ATableOfReplacementsMustLeadToItsTexts) {
  EXPECT_EQ(outcome(""), "▁a");
  EXPECT_EQ(outcome(field(3, table(2, 0))), "▁b");
  for (const int spec : {3, 5}) {
    // The last is a loop, in which any number of keys begin one another.
    for (const std::string& damaged : {table(1 << 20, 0), table(2, 1 << 30), table(2, 0, "b"), table(1, 0)})
      EXPECT_THAT(outcome(field(spec, damaged)), HasSubstr("x.model is a damaged SentencePiece model"));
  }
}

TEST(DamagedModels, PiecesMustFitTheLibrarysTries) {
  std::string nested;
  for (int length = 1; length <= 64; ++length) nested += piece(std::string(length, 'c'), user_defined);
  EXPECT_EQ(outcome(nested), "▁a");
  EXPECT_THAT(outcome(nested + piece(std::string(65, 'c'), user_defined)), HasSubstr("more than 64"));
  EXPECT_THAT(outcome(piece(std::string("\0c", 2))), HasSubstr("NUL"));
  EXPECT_THAT(outcome(piece("c", normal, NAN)), HasSubstr("not a number"));
}

}  // namespace
}  // namespace weft
