#include "core/utf8.hpp"

#include <utf8proc.h>

namespace weft::unicode {

Character decode_multibyte(std::string_view text, size_t at) {
  utf8proc_int32_t code = 0;
  const utf8proc_ssize_t bytes = utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(text.data()) + at,
                                                  static_cast<utf8proc_ssize_t>(text.size() - at), &code);
  return bytes > 0 ? Character{static_cast<char32_t>(code), static_cast<uint32_t>(bytes)} : Character{};
}

size_t find_invalid(std::string_view text) {
  for (size_t at = 0; at < text.size();) {
    const Character character = decode(text, at);
    if (character.code == kInvalid) return at;
    at += character.bytes;
  }
  return std::string_view::npos;
}

char major_category(char32_t code) {
  return *utf8proc_category_string(static_cast<utf8proc_int32_t>(code));
}

}  // namespace weft::unicode
