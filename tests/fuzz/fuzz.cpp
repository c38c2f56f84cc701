// libFuzzer's entry points.
#include "fuzz.hpp"

#include <algorithm>
#include <cstdlib>
#include <random>

#include "core/log.hpp"
#include "core/text.hpp"

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t room);

namespace weft::fuzz {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kSeparator = "\n=====\n";

Path scratch;
bool seeding = false;

Parts parts_of(std::string_view input) {
  Parts parts(kParts);
  for (std::string& part : parts) {
    part = input.substr(0, input.find(kSeparator));
    input.remove_prefix(std::min(part.size() + kSeparator.size(), input.size()));
  }
  return parts;
}

void run(std::string_view input) {
  const Path home = fs::current_path();
  fs::create_directory(scratch);
  fs::current_path(scratch);
  attempt([&] { consume(parts_of(input)); });
  fs::current_path(home);
  fs::remove_all(scratch);
}

// Random bytes seldom leave JSON or a deck well formed, so half of all mutations swap a whole number or string.
std::string with_another_value(std::string text, std::minstd_rand& random) {
  static const std::vector<std::string> values = split(
      R"(0 1 2 3 -1 255 256 4096 65536 1048576 16777216 2147483647 2147483648 4294967296 4611686018427387904 )"
      R"(9223372036854775807 -9223372036854775808 18446744073709551615 0.5 1e15 1e300 -1e300 1e-300 null true false )"
      R"([] [0] [[1,2]] {} {"a":1} "" "." ".." "../x" "/x" "a\nb" "a\u0000b" "F16" "BF16" "I8" "none" "bytes" "hf" )"
      R"("gpt2" "llama" "mistral" "fairseq" "learned" "rotary" "sinusoidal" "rms" "Sequence" "Digits" "Split")",
      ' ');
  const size_t begin = text.find_first_of(random() % 3 == 0 ? "\"" : "0123456789", random() % (text.size() + 1));
  if (begin == std::string::npos) return text;
  const size_t end = text[begin] == '"' ? text.find('"', begin + 1) + 1 : text.find_first_not_of("0123456789.e", begin);
  return text.replace(begin, end - begin, values[random() % values.size()]);
}

}  // namespace

void require(bool holds, const char* promise) {
  if (holds) return;
  log::alert(fmt::format("a promise is broken: {}", promise));
  std::abort();
}

void note_refusal(const InputError& error) {
  if (seeding) log::alert(error.what());
  require(!seeding, "every seed is accepted");
}

void write(const Path& path, std::string_view bytes) {
  if (path.has_parent_path()) fs::create_directories(path.parent_path());
  File(path, File::Mode::create).write_at(0, std::as_bytes(std::span(bytes)));
}

std::string source_file(const Path& path) {
  return read_file(WEFT_SOURCE_DIR / path);
}

}  // namespace weft::fuzz

using namespace weft;

// With --seeds=FOLDER, which libFuzzer ignores, the seeds are written there.
extern "C" int LLVMFuzzerInitialize(const int* count, char*** words) {
  log::set_enabled(false);
  fuzz::scratch = std::filesystem::temp_directory_path() / fmt::format("weft-fuzz-{}", ::getpid());
  constexpr std::string_view flag = "--seeds=";
  for (const std::string_view word : std::span(*words, *count)) {
    if (!word.starts_with(flag)) continue;
    fuzz::seeding = true;
    for (int number = 0; const fuzz::Parts& parts : fuzz::seeds()) {
      const std::string input = join(parts, fuzz::kSeparator);
      fuzz::write(Path(word.substr(flag.size())) / fmt::format("seed-{}", ++number), input);
      fuzz::run(input);
    }
    fuzz::seeding = false;
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  fuzz::run({reinterpret_cast<const char*>(data), size});
  return 0;
}

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t room, unsigned seed) {
  std::minstd_rand random(seed);
  const std::string before(data, data + size);
  const std::string after = random() % 2 == 0 ? fuzz::with_another_value(before, random) : before;
  if (after == before || after.size() > room) return LLVMFuzzerMutate(data, size, room);
  std::ranges::copy(after, data);
  return after.size();
}
