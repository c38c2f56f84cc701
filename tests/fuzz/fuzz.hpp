#pragma once

#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/file.hpp"
#include "core/numbers.hpp"

// Each fuzzer defines seeds(), sources() and consume(). Anything but an InputError that leaves consume() is a finding.
namespace weft::fuzz {

// An input is the contents of several files.
using Parts = std::vector<std::string>;
inline constexpr size_t kParts = 12;
inline constexpr size_t kInputBytes = 32 << 10;  // as in run.sh

// Valid inputs. The fuzzer does not start if consume() refuses one. The working directory is an empty folder.
std::vector<Parts> seeds();

// The files and folders of the checkout that hold the parser. Their string literals become keys and values in inputs.
std::vector<Path> sources();

// It gets kParts parts, of which any may be empty. The working directory is an empty folder.
void consume(const Parts& parts);

// Ends the process, as a finding, unless the condition holds.
void require(bool holds, const char* promise);

// Has libFuzzer keep the first input with this outcome, where the code that tells outcomes apart is not instrumented.
void note_outcome(std::string_view outcome);

void write(const Path& path, std::string_view bytes);

// A file or folder of the checkout, by its path from the root.
Path source_path(const Path& path);
std::string source_file(const Path& path);

// Where the names of files matter, a part is a name, a line break and the contents. Only plain names count.
using Files = std::map<std::string, std::string>;
Files files_in(std::span<const std::string> parts);
Files files_in(const Path& folder);
Parts with_files(Parts first, const Files& files);
void write(const Path& folder, const Files& files);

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

// The same for a use that not every seed is good for. Returns whether it was accepted.
template <class Use>
bool is_accepted(const Use& use) {
  try {
    use();
    return true;
  } catch (const InputError&) {
    return false;
  }
}

template <class T>
std::string bytes_of(std::initializer_list<T> values) {
  return {reinterpret_cast<const char*>(values.begin()), values.size() * sizeof(T)};
}

}  // namespace weft::fuzz
