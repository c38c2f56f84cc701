#include "tokenize/json_files.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "core/json_values.hpp"

namespace weft {

nlohmann::json parse_object(std::string_view text, const std::string& name) {
  nlohmann::json json;
  try {
    json = parse_json(text, name);
  } catch (const nlohmann::json::parse_error& error) {
    if (error.byte > text.size()) throw InputError("{} is not a JSON object: it ends too early. Copy it again.", name);
    const std::string_view before = text.substr(0, error.byte - 1);
    throw InputError(
        "{} is not a JSON object: see line {}, at byte {}. Mend it: JSON has no comments, NaN or Infinity, and no "
        "comma before a closing bracket.",
        name, 1 + std::ranges::count(before, '\n'), error.byte - (before.rfind('\n') + 1));
  } catch (const nlohmann::json::out_of_range&) {
    throw InputError("{} has a number that is too large. Correct it.", name);
  }
  if (!json.is_object()) throw InputError("{} is not a JSON object. Check that it is the right file.", name);
  return json;
}

}  // namespace weft
