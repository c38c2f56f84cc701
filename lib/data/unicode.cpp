#include "data/unicode.hpp"

namespace weft::unicode {

std::string_view strip_left(std::string_view text) {
  while (!text.empty()) {
    const Character character = decode(text, 0);
    if (!is_space(character.code)) break;
    text.remove_prefix(character.bytes);
  }
  return text;
}

std::string_view strip_right(std::string_view text) {
  while (!text.empty()) {
    size_t at = text.size() - 1;
    while (at > 0 && is_continuation(text[at])) --at;
    const Character character = decode(text, at);
    if (!is_space(character.code) || at + character.bytes != text.size()) break;
    text.remove_suffix(character.bytes);
  }
  return text;
}

Category category_of(char32_t code) {
  if (is_space(code)) return code >= 0x1C && code <= 0x1F ? Category::other : Category::space;
  const char major = major_category(code);
  return major == 'L' ? Category::letter : (major == 'N' ? Category::number : Category::other);
}

}  // namespace weft::unicode
