#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <string>
#include <string_view>

#include "core/error.hpp"

namespace weft::test {

// A fresh folder, removed with its contents at the end of the scope.
class TempDir {
 public:
  TempDir();
  ~TempDir();
  TempDir(const TempDir&) = delete;
  TempDir& operator=(const TempDir&) = delete;

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path operator/(const std::filesystem::path& name) const { return path_ / name; }

 private:
  std::filesystem::path path_;
};

void write_file(const std::filesystem::path& path, std::string_view bytes);

// The value of a variable that CTest sets (cmake/WeftTesting.cmake), or `otherwise`.
std::string environment(const char* name, const std::string& otherwise = "");
std::filesystem::path source_dir();

// Public corpora and recorded runs: $WEFT_SHARED_DIR, or the folder `shared` beside the checkout.
std::filesystem::path shared_dir();

// The message of the InputError that `action` throws; empty if it throws none.
template <class Action>
std::string input_error_of(Action&& action) {
  try {
    action();
  } catch (const InputError& error) {
    return error.what();
  }
  return "";
}

}  // namespace weft::test

// Skips the test when shared_dir() is absent, or fails it when CI=true.
#define WEFT_REQUIRE_SHARED()                                                                          \
  if (!std::filesystem::exists(::weft::test::shared_dir() / "reference")) {                            \
    ASSERT_NE(::weft::test::environment("CI"), "true") << ::weft::test::shared_dir() << " is missing"; \
    GTEST_SKIP() << "needs the public corpora and recorded runs in " << ::weft::test::shared_dir();    \
  }
