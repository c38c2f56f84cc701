#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/file.hpp"
#include "core/numbers.hpp"

// Each fuzzer defines seeds() and consume(). Anything but an InputError that leaves consume() is a finding.
namespace weft::fuzz {

// An input is the contents of several files.
using Parts = std::vector<std::string>;

// Valid inputs. The fuzzer does not start if consume() refuses one.
std::vector<Parts> seeds();

// It gets kParts parts, of which any may be empty. The working directory is an empty folder.
inline constexpr size_t kParts = 6;
void consume(const Parts& parts);

// Ends the process, as a finding, unless the condition holds.
void require(bool holds, const char* promise);

void write(const Path& path, std::string_view bytes);

// A file of the checkout, by its path from the root.
std::string source_file(const Path& path);

// Runs one of several uses of an input, so that a refusal does not keep the others from running.
void note_refusal(const InputError& error);
template <class Use>
void attempt(const Use& use) {
  try {
    use();
  } catch (const InputError& error) {
    note_refusal(error);
  }
}

template <class T>
std::string bytes_of(std::initializer_list<T> values) {
  return {reinterpret_cast<const char*>(values.begin()), values.size() * sizeof(T)};
}

}  // namespace weft::fuzz
