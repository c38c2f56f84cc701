// libFuzzer's entry points.
#include "fuzz.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <functional>

#include "core/folder.hpp"
#include "core/hash.hpp"
#include "core/log.hpp"
#include "core/text.hpp"
#include "mutations.hpp"

namespace weft::fuzz {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kSeparator = "\n=====\n";

Path scratch;
bool seeding = false;

[[gnu::used, gnu::section("__libfuzzer_extra_counters")]] std::array<uint8_t, 512> outcomes;

Parts parts_of(const uint8_t* data, size_t size) {
  std::string_view input(reinterpret_cast<const char*>(data), size);
  Parts parts;
  while (parts.size() < kParts) {
    const size_t end = input.find(kSeparator);
    parts.emplace_back(input.substr(0, end));
    if (end == std::string_view::npos) break;
    input.remove_prefix(end + kSeparator.size());
  }
  return parts;
}

size_t store(const Parts& parts, uint8_t* data, size_t room) {
  const std::string input = join(parts, kSeparator).substr(0, room);
  std::ranges::copy(input, data);
  return input.size();
}

void in_empty_folder(const std::function<void()>& step) {
  const Path home = fs::current_path();
  fs::create_directory(scratch);
  fs::current_path(scratch);
  step();
  fs::current_path(home);
  fs::remove_all(scratch);
}

void run(Parts parts) {
  parts.resize(kParts);
  in_empty_folder([&] { attempt([&] { consume(parts); }); });
}

void write_seeds(const Path& folder) {
  seeding = true;
  std::vector<Parts> all;
  in_empty_folder([&] { all = seeds(); });
  for (int number = 0; const Parts& parts : all) {
    const std::string input = join(parts, kSeparator);
    write(folder / fmt::format("seed-{}", ++number), input);
    require(input.size() <= kInputBytes && parts.size() <= kParts, "every seed is within the limits of an input");
    run(parts);
  }
  seeding = false;
}

}  // namespace

void require(bool holds, const char* promise) {
  if (holds) return;
  log::alert(fmt::format("a promise is broken: {}", promise));
  std::abort();
}

void note_outcome(std::string_view outcome) {
  outcomes.at(hash_bytes(outcome) % outcomes.size()) = 1;
}

void note_refusal(const InputError& error) {
  if (seeding) log::alert(error.what());
  require(!seeding, "every seed is accepted");
}

void write(const Path& path, std::string_view bytes) {
  if (path.has_parent_path()) fs::create_directories(path.parent_path());
  File(path, File::Mode::create).write_at(0, std::as_bytes(std::span(bytes)));
}

Path source_path(const Path& path) {
  return WEFT_SOURCE_DIR / path;
}

std::string source_file(const Path& path) {
  return read_file(source_path(path));
}

Files files_in(std::span<const std::string> parts) {
  Files files;
  for (const std::string& part : parts) {
    const size_t end = part.find('\n');
    if (end == std::string::npos || !limits::is_plain_name(part.substr(0, end))) continue;
    files.emplace(part.substr(0, end), part.substr(end + 1));
  }
  return files;
}

Files files_in(const Path& folder) {
  Files files;
  for (const std::string& name : list_folder(folder)) files[name] = read_file(folder / name);
  return files;
}

Parts with_files(Parts first, const Files& files) {
  for (const auto& [name, contents] : files) first.push_back(fmt::format("{}\n{}", name, contents));
  return first;
}

void write(const Path& folder, const Files& files) {
  fs::create_directories(folder);
  for (const auto& [name, contents] : files) write(folder / name, contents);
}

}  // namespace weft::fuzz

using namespace weft;

// With --seeds=FOLDER, which libFuzzer ignores, the seeds are written there.
extern "C" int LLVMFuzzerInitialize(const int* count, char*** words) {
  log::set_enabled(false);
  fuzz::scratch = std::filesystem::temp_directory_path() / fmt::format("weft-fuzz-{}", ::getpid());
  constexpr std::string_view flag = "--seeds=";
  for (const std::string_view word : std::span(*words, *count)) {
    if (word.starts_with(flag)) fuzz::write_seeds(word.substr(flag.size()));
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  fuzz::run(fuzz::parts_of(data, size));
  return 0;
}

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t room, unsigned seed) {
  fuzz::Parts parts = fuzz::parts_of(data, size);
  fuzz::mutate(parts, seed);
  return fuzz::store(parts, data, room);
}

extern "C" size_t LLVMFuzzerCustomCrossOver(const uint8_t* data, size_t size, const uint8_t* other, size_t other_size,
                                            uint8_t* out, size_t room, unsigned seed) {
  fuzz::Parts parts = fuzz::parts_of(data, size);
  fuzz::cross(parts, fuzz::parts_of(other, other_size), seed);
  return fuzz::store(parts, out, room);
}
