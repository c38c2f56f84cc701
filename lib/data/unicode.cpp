#include "data/unicode.hpp"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>
#include <atomic>
#include <cstring>
#include <string>

#include "core/error.hpp"
#include "core/handle.hpp"

namespace weft::unicode {
namespace {

std::string encode(char32_t code) {
  if (code < 0x80) return {static_cast<char>(code)};
  const int tail = code < 0x800 ? 1 : (code < 0x10000 ? 2 : 3);
  std::string bytes{static_cast<char>((0xFF80 >> tail) | (code >> (6 * tail)))};
  for (int i = tail - 1; i >= 0; --i) bytes += static_cast<char>(0x80 | ((code >> (6 * i)) & 0x3F));
  return bytes;
}

// PCRE2 is the source of Unicode's tables.
Category look_up(char32_t code) {
  if (is_space(code)) return code >= 0x1C && code <= 0x1F ? Category::other : Category::space;
  static const Handle<pcre2_code*, pcre2_code_free> pattern([] {
    int error = 0;
    PCRE2_SIZE offset = 0;
    return pcre2_compile(reinterpret_cast<PCRE2_SPTR>(R"(\p{L}|(\p{N}))"), PCRE2_ZERO_TERMINATED, PCRE2_UTF, &error,
                         &offset, nullptr);
  }());
  if (pattern.get() == nullptr) throw Error("this PCRE2 library was built without Unicode. Install one that has it.");
  const Handle<pcre2_match_data*, pcre2_match_data_free> match(pcre2_match_data_create(2, nullptr));
  const std::string text = encode(code);
  const int groups =
      pcre2_match(pattern.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), 0, 0, match.get(), nullptr);
  return groups == 1 ? Category::letter : (groups == 2 ? Category::number : Category::other);
}

}  // namespace

Character decode_multibyte(std::string_view text, size_t at) {
  const auto lead = static_cast<unsigned char>(text[at]);
  if (lead < 0xC2 || lead > 0xF4) return {};
  const uint32_t bytes = lead < 0xE0 ? 2 : (lead < 0xF0 ? 3 : 4);
  if (text.size() - at < bytes) return {};
  char32_t code = lead & (0x7FU >> bytes);
  for (size_t i = 1; i < bytes; ++i) {
    if (!is_continuation(text[at + i])) return {};
    code = (code << 6) | (text[at + i] & 0x3F);
  }
  const bool overlong = (bytes == 3 && code < 0x800) || (bytes == 4 && code < 0x10000);
  const bool surrogate = code >= 0xD800 && code <= 0xDFFF;
  return overlong || surrogate || code >= kInvalid ? Character{} : Character{code, bytes};
}

size_t find_invalid(std::string_view text) {
  for (size_t at = 0; at < text.size();) {
    uint64_t word = 0;
    if (text.size() - at >= sizeof word) {
      std::memcpy(&word, text.data() + at, sizeof word);
      if ((word & 0x8080808080808080ULL) == 0) {
        at += sizeof word;
        continue;
      }
    }
    const Character character = decode(text, at);
    if (character.code == kInvalid) return at;
    at += character.bytes;
  }
  return std::string_view::npos;
}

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
  if (code >= kInvalid) return Category::other;
  static std::array<std::atomic<uint8_t>, kInvalid> known;  // 0 until first asked for
  uint8_t category = known[code].load(std::memory_order_relaxed);
  if (category == 0) {
    category = static_cast<uint8_t>(look_up(code));
    known[code].store(category, std::memory_order_relaxed);
  }
  return static_cast<Category>(category);
}

}  // namespace weft::unicode
