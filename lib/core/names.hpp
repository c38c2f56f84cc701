#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace weft {

// How the values of an enum are spelt in flags and files. A value's first spelling is the one that is written.
template <class T>
struct Names {
  std::vector<std::pair<std::string, T>> spellings;

  std::optional<T> find(std::string_view name) const {
    for (const auto& [spelling, value] : spellings) {
      if (spelling == name) return value;
    }
    return std::nullopt;
  }

  std::string of(const T& wanted) const {
    for (const auto& [spelling, value] : spellings) {
      if (value == wanted) return spelling;
    }
    return "";
  }

  std::string list() const {
    std::string text;
    for (const auto& spelling : spellings) text.append(text.empty() ? "" : ", ").append(spelling.first);
    return text;
  }
};

}  // namespace weft
