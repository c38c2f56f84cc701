#include "data/json_lines.hpp"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "core/limits.hpp"

namespace weft {

std::string append_json_text(std::string_view line, const std::string& key, std::string& text) {
  if (const std::string excess = limits::json_excess(line); !excess.empty()) {
    return fmt::format("the JSON {}, which is past Weft's limit. Keep only the text", excess);
  }
  nlohmann::json object;
  try {
    object = nlohmann::json::parse(line);
  } catch (const nlohmann::json::parse_error& error) {
    return fmt::format(
        "not JSON, at byte {}. With --documents jsonl each line is one object, with no NaN and no half of a surrogate "
        "pair",
        error.byte);
  } catch (const nlohmann::json::out_of_range&) {
    return "a number is too large for JSON. Correct it";
  }
  if (!object.is_object()) return "not a JSON object. With --documents jsonl each line is one";
  const auto found = object.find(key);
  if (found == object.end() || !found->is_string()) {
    return fmt::format("no string has the key \"{}\". Name the key of the text with --json-key", key);
  }
  text += found->get_ref<const std::string&>();
  return "";
}

}  // namespace weft
