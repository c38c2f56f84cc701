#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <utility>

namespace weft {

// A failure that is not the user's doing. Exit code 1. Messages say what, where and what to do.
class Error : public std::runtime_error {
 public:
  template <class... Args>
  explicit Error(fmt::format_string<Args...> format, Args&&... args)
      : std::runtime_error(fmt::format(format, std::forward<Args>(args)...)) {}
};

// Bad options or input. Exit code 2. The message names the file or flag, the cause and the cure.
class InputError : public Error {
 public:
  using Error::Error;
};

}  // namespace weft
