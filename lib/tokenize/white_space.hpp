#pragma once

#include "core/unicode.hpp"

// Unicode's White_Space, which the tokenizers library strips. Python's has four characters more.
namespace weft {

// What SentencePiece writes for a space.
inline constexpr std::string_view kWordStart = "▁";

constexpr bool is_white_space(char32_t code) {
  return unicode::is_space(code) && (code < 0x1C || code > 0x1F);
}

// Of a text that is not empty.
inline unicode::Character last_character(std::string_view text) {
  size_t at = text.size() - 1;
  while (at > 0 && text.size() - at < 4 && unicode::is_continuation(text[at])) --at;
  const unicode::Character last = unicode::decode(text, at);
  return at + last.bytes == text.size() ? last : unicode::Character{};
}

// In bytes.
inline size_t leading_space(std::string_view text) {
  size_t at = 0;
  while (at < text.size() && is_white_space(unicode::decode(text, at).code)) at += unicode::decode(text, at).bytes;
  return at;
}

inline size_t trailing_space(std::string_view text) {
  std::string_view rest = text;
  while (!rest.empty() && is_white_space(last_character(rest).code)) rest.remove_suffix(last_character(rest).bytes);
  return text.size() - rest.size();
}

}  // namespace weft
