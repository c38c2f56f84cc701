#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

// Bytes into characters, by utf8proc.
namespace weft::unicode {

inline constexpr char32_t kInvalid = 0x110000;
inline constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

struct Character {
  char32_t code = kInvalid;
  uint32_t bytes = 1;
};

Character decode_multibyte(std::string_view text, size_t at);

// The character that starts at text[at]. A byte that starts none gives kInvalid.
inline Character decode(std::string_view text, size_t at) {
  const auto byte = static_cast<unsigned char>(text[at]);
  return byte < 0x80 ? Character{byte, 1} : decode_multibyte(text, at);
}

// The place of the first byte that is not UTF-8, or npos.
size_t find_invalid(std::string_view text);

// The first letter of Unicode's general category: L for a letter, N for a number, P for punctuation, S for a symbol.
char major_category(char32_t code);

}  // namespace weft::unicode
