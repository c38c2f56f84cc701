#pragma once

#include <string>
#include <string_view>

namespace weft {

// Appends the string that the JSON object in `line` has under `key`. Returns what is wrong with the line, with the
// cure, or nothing.
std::string append_json_text(std::string_view line, const std::string& key, std::string& text);

}  // namespace weft
