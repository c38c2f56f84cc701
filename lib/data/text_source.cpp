#include "data/text_source.hpp"

#include <algorithm>

#include "data/unicode.hpp"

namespace weft {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kLongestCharacter = 4;

void read_range(const File& file, Range range, std::string& text) {
  text.resize(range.size());
  file.read_at(range.begin, std::as_writable_bytes(std::span(text)));
}

// As in Python, a line ends with "\n", "\r\n" or "\r".
bool line_ends_between(char32_t before, char32_t after) {
  return before == '\n' || (before == '\r' && after != '\n');
}

void unify_line_ends(std::string& text) {
  size_t kept = text.find('\r');
  if (kept == std::string::npos) return;
  for (size_t at = kept; at < text.size(); ++at) {
    const bool is_return = text[at] == '\r';
    if (is_return && text[at + 1] == '\n') continue;
    text[kept++] = is_return ? '\n' : text[at];
  }
  text.resize(kept);
}

[[noreturn]] void refuse_invalid_byte(const File& file, int64_t place) {
  constexpr int64_t step = 1 << 20;
  int64_t line = 1;
  std::string text;
  for (int64_t begin = 0; begin <= place; begin += step) {
    read_range(file, {begin, std::min(begin + step, place) + 1}, text);
    for (size_t at = 1; at < text.size(); ++at) {
      line += line_ends_between(static_cast<unsigned char>(text[at - 1]), static_cast<unsigned char>(text[at]));
    }
  }
  throw InputError(
      "{}, line {}: byte 0x{:02X} is not UTF-8. Convert the file, as with iconv -f WINDOWS-1252 -t UTF-8, "
      "or use --bpe bytes.",
      file.path().string(), line, static_cast<unsigned char>(text.back()));
}

void collect(const Path& path, std::vector<TextFile>& files) {
  const fs::file_status status = fs::status(path);
  if (fs::is_directory(status)) {
    std::vector<Path> entries;
    for (const fs::directory_entry& entry : fs::directory_iterator(path)) {
      if (!entry.path().filename().string().starts_with('.')) entries.push_back(entry.path());
    }
    std::sort(entries.begin(), entries.end());
    for (const Path& entry : entries) collect(entry, files);
  } else if (fs::exists(status) && !fs::is_regular_file(status)) {
    throw InputError("{} is a pipe or a device, but text is read in slices. Save it to a file.", path.string());
  } else {
    files.push_back({path, File(path, File::Mode::read).size()});
  }
}

}  // namespace

std::vector<TextFile> find_text_files(const Path& path) {
  std::vector<TextFile> files;
  try {
    collect(path, files);
  } catch (const fs::filesystem_error& error) {
    throw InputError("cannot read {}: {}. Check the path.", error.path1().string(), error.code().message());
  }
  if (files.empty()) throw InputError("the folder {} has no files. Check the path.", path.string());
  return files;
}

std::string explain_foreign_text(const TextFile& file) {
  using namespace std::string_view_literals;
  std::string start;
  read_range(File(file.path, File::Mode::read), {0, std::min<int64_t>(file.bytes, 256)}, start);
  const auto wide = [](const char* encoding) {
    return fmt::format("is {0} text. Save it as UTF-8, as with iconv -f {0} -t UTF-8", encoding);
  };
  if (start.starts_with("\xFF\xFE\0\0"sv) || start.starts_with("\0\0\xFE\xFF"sv)) return wide("UTF-32");
  if (start.starts_with("\xFF\xFE") || start.starts_with("\xFE\xFF")) return wide("UTF-16");
  for (const std::string_view magic : {"\x1F\x8B"sv, "\x28\xB5\x2F\xFD"sv, "\xFD\x37zXZ"sv, "PK\x03\x04"sv}) {
    if (start.starts_with(magic)) return "is compressed. Unpack it first";
  }
  // Without a mark, UTF-16 shows in the zero half of each Latin character.
  size_t even = 0;
  size_t odd = 0;
  for (size_t at = 0; at < start.size(); ++at) (at % 2 == 0 ? even : odd) += start[at] == '\0';
  if (std::min(even, odd) == 0 && 4 * std::max(even, odd) > start.size())
    return wide(odd > 0 ? "UTF-16LE" : "UTF-16BE");
  return "";
}

TextSource::TextSource(std::vector<TextFile> files, const TextRules& rules) : files_(std::move(files)), rules_(rules) {
  for (const TextFile& file : files_) {
    first_chunk_.push_back(first_chunk_.back() + std::max<int64_t>(ceil_div(file.bytes, rules_.chunk_bytes), 1));
    first_byte_.push_back(first_byte_.back() + file.bytes);
  }
}

size_t TextSource::file_of(int64_t chunk) const {
  return std::upper_bound(first_chunk_.begin(), first_chunk_.end(), chunk) - first_chunk_.begin() - 1;
}

int64_t TextSource::bytes_before(int64_t chunk) const {
  const size_t file = file_of(chunk);
  return first_byte_[file] + (chunk - first_chunk_[file]) * rules_.chunk_bytes;
}

Range TextSource::share(int part, int parts) const {
  const auto start_of = [&](int64_t index) {
    if (index == parts) return chunks();
    Range candidates{0, chunks()};
    while (!candidates.empty()) {
      const int64_t middle = candidates.begin + candidates.size() / 2;
      const bool early = bytes_before(middle) < first_byte_.back() / parts * index;
      candidates = early ? Range{middle + 1, candidates.end} : Range{candidates.begin, middle};
    }
    return candidates.begin;
  };
  return {start_of(part), start_of(part + 1)};
}

// The first place from `nominal` on where the text may be cut.
TextSource::Cut TextSource::cut_near(const File& file, int64_t file_bytes, int64_t nominal) const {
  if (nominal == 0 || nominal >= file_bytes) return {std::min(nominal, file_bytes)};
  const auto allowed = [&](char32_t before, char32_t after) {
    if (rules_.lines && (before == '\n' || before == '\r')) return line_ends_between(before, after);
    return rules_.can_cut == nullptr || rules_.can_cut(before, after);
  };
  const int64_t begin = std::max<int64_t>(nominal - kLongestCharacter, 0);
  std::string window;
  for (const int64_t reach : {std::min<int64_t>(1024, rules_.longest_run), rules_.longest_run}) {
    const int64_t end = std::min(nominal + reach, file_bytes);
    read_range(file, {begin, std::min(end + kLongestCharacter, file_bytes)}, window);
    char32_t before = unicode::kInvalid;
    for (int64_t at = begin; at < end;) {
      const unicode::Character after = unicode::decode(window, at - begin);
      if (at >= nominal && allowed(before, after.code)) return {at};
      before = after.code;
      at += after.bytes;
    }
    if (end == file_bytes) return {end};
  }
  int64_t at = nominal;
  while (at < nominal + kLongestCharacter && unicode::is_continuation(window[at - begin])) ++at;
  return {at, true};
}

void TextSource::read(int64_t index, Chunk& chunk) const {
  const size_t number = file_of(index);
  const auto& [path, bytes] = files_[number];
  const File file(path, File::Mode::read);
  if (file.size() != bytes) {
    throw InputError("{} had {} bytes and now has {}. Run weft prep when it is complete, and the same on every host.",
                     path.string(), bytes, file.size());
  }
  const int64_t nominal = (index - first_chunk_[number]) * rules_.chunk_bytes;
  const int64_t begin = cut_near(file, bytes, nominal).at;
  const Cut end = cut_near(file, bytes, nominal + rules_.chunk_bytes);
  chunk.ends_file = index + 1 == first_chunk_[number + 1];
  chunk.ends_inside_run = end.forced;

  std::string& text = chunk.text;
  read_range(file, {std::max<int64_t>(begin - 1, 0), begin}, text);
  chunk.starts_line = text.empty() || text == "\n" || text == "\r";
  read_range(file, {begin, end.at}, text);
  if (rules_.can_cut != nullptr) {
    const size_t invalid = unicode::find_invalid(text);
    if (invalid != std::string::npos) refuse_invalid_byte(file, begin + static_cast<int64_t>(invalid));
  }
  if (begin == 0 && rules_.drop_byte_order_mark && text.starts_with(unicode::kByteOrderMark)) {
    text.erase(0, unicode::kByteOrderMark.size());
  }
  if (!rules_.lines) return;
  unify_line_ends(text);
  if (end.at == bytes && !text.empty() && text.back() != '\n') text += '\n';
}

}  // namespace weft
