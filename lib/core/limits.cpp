#include "core/limits.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "core/text.hpp"

namespace weft::limits {
namespace {

// The place of the quote that closes the string which opens at `at`, or the end of the text.
size_t end_of_string(std::string_view text, size_t at) {
  while ((at = text.find('"', at + 1)) != std::string_view::npos) {
    const size_t backslashes = at - 1 - text.find_last_not_of('\\', at - 1);
    if (backslashes % 2 == 0) return at;
  }
  return text.size();
}

}  // namespace

std::string json_excess(std::string_view text) {
  std::int64_t depth = 0;
  std::int64_t values = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    const char letter = text[at];
    const bool opens = letter == '[' || letter == '{';
    if (letter == '"') at = end_of_string(text, at);
    if (letter == ']' || letter == '}') --depth;
    if (opens && ++depth > kJsonDepth) return fmt::format("nests more than {} deep", kJsonDepth);
    if ((opens || letter == ',') && ++values > kJsonValues) {
      return fmt::format("has more than {} values", format_count(kJsonValues));
    }
  }
  return "";
}

void check_json(std::string_view text, const std::string& name) {
  const std::string excess = json_excess(text);
  if (excess.empty()) return;
  throw InputError("{} {}, which is past Weft's limit for JSON. Check that it is the right file.", name, excess);
}

void check_unpacked(std::int64_t unpacked, std::int64_t stored, const std::string& name, const char* cure) {
  if (unpacked <= std::max(kUnpackedAtAnyRatioBytes, kCompression * stored)) return;
  throw InputError("{} unpacks to more than {} times its size, and could fill the disk. If it is text, {} first.", name,
                   kCompression, cure);
}

bool is_plain_name(std::string_view name) {
  return !name.empty() && std::ssize(name) <= kNameBytes && !name.starts_with('.') &&
         std::ranges::none_of(name, [](unsigned char letter) { return letter < ' ' || letter == '/'; });
}

}  // namespace weft::limits
