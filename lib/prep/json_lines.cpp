#include "prep/text_source.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdlib>
#include <nlohmann/json.hpp>

#include "core/limits.hpp"
#include "core/text.hpp"

namespace weft {
namespace {

constexpr size_t kEscapeBytes = 6;  // \uXXXX
constexpr unsigned kFirstHalf = 0xD800;
constexpr unsigned kSecondHalf = 0xDC00;

// Whether `text` begins with the escape of that half of a surrogate pair.
bool begins_with_half(std::string_view text, unsigned half) {
  if (text.size() < kEscapeBytes || !text.starts_with("\\u")) return false;
  unsigned code = 0;
  std::from_chars(text.data() + 2, text.data() + kEscapeBytes, code, 16);
  return (code & 0xFC00U) == half;
}

bool is_not_finite(const std::string& word) {
  if (word == "NaN" || word == "Infinity" || word == "-Infinity") return true;
  return word.find_first_not_of("0123456789+-.eE") == std::string::npos &&
         std::isinf(std::strtod(word.c_str(), nullptr));
}

// Python's json module writes and reads more than JSON has. In a line of the same length, numbers that are not finite
// become 0, and each lone half of a surrogate pair becomes the escape `stand_in`.
std::string as_strict_json(std::string_view line, std::string_view stand_in) {
  std::string strict(line);
  bool in_string = false;
  for (size_t at = 0; at < line.size();) {
    const std::string_view rest = line.substr(at);
    size_t bytes = 1;
    if (rest.front() == '"') {
      in_string = !in_string;
    } else if (!in_string) {
      bytes = std::clamp<size_t>(rest.find_first_of(" \t\",:[]{}"), 1, rest.size());
      if (is_not_finite(std::string(rest.substr(0, bytes)))) strict.replace(at, bytes, bytes, ' ')[at] = '0';
    } else if (begins_with_half(rest, kFirstHalf) && begins_with_half(rest.substr(kEscapeBytes), kSecondHalf)) {
      bytes = 2 * kEscapeBytes;
    } else if (begins_with_half(rest, kFirstHalf) || begins_with_half(rest, kSecondHalf)) {
      strict.replace(at, kEscapeBytes, stand_in);
    } else if (rest.front() == '\\') {
      bytes = 2;
    }
    at += bytes;
  }
  return strict;
}

}  // namespace

std::string append_json_text(std::string_view line, const std::string& key, std::string& text) {
  if (const std::string excess = limits::json_excess(line); !excess.empty()) {
    return fmt::format("the JSON {}, which is past Weft's limit. Keep only the text", excess);
  }
  if (trim(line).starts_with('['))
    return "not a JSON object, but an array. Write one document on each line, as `jq -c '.[]'` does";
  nlohmann::json object = nlohmann::json::parse(line, nullptr, false);
  const bool is_strict = !object.is_discarded();
  try {
    if (!is_strict) object = nlohmann::json::parse(as_strict_json(line, "\\uFFFD"));
  } catch (const nlohmann::json::parse_error& error) {
    return fmt::format("not JSON, at byte {}. With --documents jsonl each line is one whole object", error.byte);
  } catch (const nlohmann::json::out_of_range&) {
    return "not JSON, since a number is malformed. Correct it";
  }
  if (!object.is_object()) return "not a JSON object. With --documents jsonl each line is one";
  const auto found = object.find(key);
  if (found == object.end() || !found->is_string()) {
    if (object.contains("messages") || object.contains("conversations") || object.contains("completion"))
      return "this is a conversation. Give --documents chat and --model, or name the key of a text with --json-key";
    if (found != object.end()) {
      return fmt::format("\"{}\" is a JSON {}, and no text. Remove the line, or name another key with --json-key", key,
                         found->type_name());
    }
    return fmt::format("no string has the key \"{}\". Name the key of the text with --json-key", key);
  }
  // A text that changes with the stand-in has one in it.
  if (!is_strict && nlohmann::json::parse(as_strict_json(line, "\\u0020"))[key] != *found) {
    return "the text has half of a surrogate pair, which is no character. Remove that escape, \\uD800 to \\uDFFF";
  }
  text += found->get_ref<const std::string&>();
  return "";
}

}  // namespace weft
