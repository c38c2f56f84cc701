#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/file.hpp"

namespace weft {

// One multiple-choice question.
struct ChoiceItem {
  int64_t line = 0;
  std::string context;
  std::vector<std::string> choices;  // at least one, and none is empty
  int64_t answer = 0;
  std::optional<std::string> target_delimiter;

  // What stands between the context and this choice: that delimiter, or else a space unless there is white space.
  std::string delimiter_before(const std::string& choice) const;
};

// JSON Lines with at least one item. Throws InputError, which names the file and the line.
std::vector<ChoiceItem> read_choice_items(const Path& path);

}  // namespace weft
