#include "data/text_source.hpp"

#include <algorithm>

#include "core/text.hpp"
#include "data/json_lines.hpp"
#include "data/lookup.hpp"
#include "data/unicode.hpp"

namespace weft {
namespace {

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

int64_t line_at(const File& file, int64_t place) {
  constexpr int64_t step = 1 << 20;
  int64_t line = 1;
  std::string text;
  for (int64_t begin = 0; begin <= place; begin += step) {
    read_range(file, {begin, std::min(begin + step, place) + 1}, text);
    for (size_t at = 1; at < text.size(); ++at) {
      line += line_ends_between(static_cast<unsigned char>(text[at - 1]), static_cast<unsigned char>(text[at]));
    }
  }
  return line;
}

[[noreturn]] void refuse_invalid_byte(const File& file, const Path& name, int64_t place, char byte) {
  throw InputError(
      "{}, line {}: byte 0x{:02X} is not UTF-8. Convert the file, as with iconv -f WINDOWS-1252 -t UTF-8, "
      "or use --bpe bytes.",
      name.string(), line_at(file, place), static_cast<unsigned char>(byte));
}

// Replaces whole lines of JSON, which lie at `begin` in the file, with their documents.
void extract_documents(Chunk& chunk, const std::string& key, const File& file, const Path& name, int64_t begin) {
  std::string documents;
  std::string_view rest = chunk.text;
  for (int64_t lines = 0; !rest.empty(); ++lines) {
    const std::string_view line = rest.substr(0, rest.find('\n'));
    rest.remove_prefix(line.size() + 1);
    if (trim(line).empty()) continue;
    const std::string problem = append_json_text(line, key, documents);
    if (!problem.empty()) throw InputError("{}, line {}: {}.", name.string(), line_at(file, begin) + lines, problem);
    chunk.document_ends.push_back(documents.size());
    documents += '\n';
  }
  chunk.text = std::move(documents);
}

std::vector<int64_t> sizes_of(const std::vector<TextFile>& files) {
  std::vector<int64_t> sizes(files.size());
  std::ranges::transform(files, sizes.begin(), &TextFile::bytes);
  return sizes;
}

// What a pattern such as shard-*.jsonl matches, sorted; the path itself if it exists or matches nothing.
std::vector<Path> matches_of(const Path& path) {
  if (kind_of(path) != PathKind::nothing) return {path};
  const std::vector<Path> matches = expand_pattern(path);
  return matches.empty() ? std::vector{path} : matches;
}

void collect(const Path& path, std::vector<TextFile>& files) {
  const PathKind kind = kind_of(path);
  if (kind == PathKind::folder) {
    for (const std::string& name : list_folder(path)) {
      if (!name.starts_with('.')) collect(path / name, files);
    }
  } else if (kind == PathKind::other) {
    throw InputError("{} is a pipe or a device, but text is read in slices. Save it to a file.", path.string());
  } else {
    files.push_back({path, File(path, File::Mode::read).size()});
  }
}

// Each of several files that were joined end to end may have begun with a byte-order mark.
void drop_marks_of_joined_files(std::string& text, bool starts_line) {
  constexpr std::string_view mark = unicode::kByteOrderMark;
  size_t at = text.find(mark);
  if (at == std::string::npos) return;
  std::string kept;
  size_t from = 0;
  for (; at != std::string::npos; at = text.find(mark, at + mark.size())) {
    if (at == 0 ? !starts_line : text[at - 1] != '\n') continue;
    kept.append(text, from, at - from);
    from = at + mark.size();
  }
  text = kept.append(text, from);
}

}  // namespace

std::vector<TextFile> find_text_files(const Path& path) {
  std::vector<TextFile> files;
  for (const Path& match : matches_of(path)) collect(match, files);
  if (files.empty()) throw InputError("the folder {} has no files. Check the path.", path.string());
  return files;
}

std::string explain_foreign_text(const TextFile& file) {
  using namespace std::string_view_literals;
  std::string start;
  read_range(File(file.path, File::Mode::read), {0, std::min<int64_t>(file.bytes, 512)}, start);
  const auto wide = [](const char* encoding) {
    return fmt::format("is {0} text. Save it as UTF-8, as with iconv -f {0} -t UTF-8", encoding);
  };
  if (start.starts_with("\xFF\xFE\0\0"sv) || start.starts_with("\0\0\xFE\xFF"sv)) return wide("UTF-32");
  if (start.starts_with("\xFF\xFE") || start.starts_with("\xFE\xFF")) return wide("UTF-16");
  if (start.starts_with("\x1F\x8B")) return "is compressed with gzip. End its name with .gz";
  if (start.starts_with("\x28\xB5\x2F\xFD")) return "is compressed with zstd. End its name with .zst";
  if (start.starts_with("\xFD\x37zXZ") || start.starts_with("PK\x03\x04") ||
      (start.starts_with("BZh") && start.find("1AY&SY") == 4)) {
    return "is compressed, but not with gzip or zstd. Unpack it first";
  }
  if (start.size() > 262 && start.compare(257, 5, "ustar") == 0) return "is a tar archive. Unpack it first";
  // Without a mark, UTF-16 shows in the zero half of each Latin character, or at least of each space.
  size_t even = 0;
  size_t odd = 0;
  for (size_t at = 0; at < start.size(); ++at) (at % 2 == 0 ? even : odd) += start[at] == '\0';
  if (std::max(even, odd) > 2 * std::min(even, odd) + 1) return wide(odd > even ? "UTF-16LE" : "UTF-16BE");
  return "";
}

TextSource::TextSource(std::vector<TextFile> files, const TextRules& rules)
    : ChunkList(sizes_of(files), rules.chunk_bytes), files_(std::move(files)), rules_(rules) {}

// The first place from `nominal` on where the text may be cut.
TextSource::Cut TextSource::cut_near(const File& file, int64_t file_bytes, int64_t nominal) const {
  if (nominal == 0 || nominal >= file_bytes) return {std::min(nominal, file_bytes)};
  const auto allowed = [&](char32_t before, char32_t after) {
    if (rules_.lines && (before == '\n' || before == '\r')) return line_ends_between(before, after);
    return rules_.can_cut == nullptr || rules_.can_cut(before, after);
  };
  const int64_t begin = std::max<int64_t>(nominal - kLongestCharacter, 0);
  std::string window;
  for (int64_t reach = 0; reach < rules_.longest_run;) {
    reach = std::min(std::max<int64_t>(4 * reach, 1024), rules_.longest_run);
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
  const Path& name = files_[number].name();
  const int64_t bytes = files_[number].bytes;
  const File file(files_[number].path, File::Mode::read);
  if (file.size() != bytes) {
    throw InputError("{} had {} bytes and now has {}. Run weft prep when it is complete, and the same on every host.",
                     name.string(), bytes, file.size());
  }
  const int64_t nominal = (index - chunks_of(number).begin) * rules_.chunk_bytes;
  const Cut start = cut_near(file, bytes, nominal);
  const int64_t begin = start.at;
  const Cut end = cut_near(file, bytes, nominal + rules_.chunk_bytes);
  chunk.ends_file = index + 1 == chunks_of(number).end;
  chunk.ends_inside_run = end.forced;
  chunk.document_ends.clear();
  if (rules_.json_key && (start.forced || end.forced)) {
    throw InputError("{} has a line of more than {}. With --documents jsonl each line is one document.", name.string(),
                     format_bytes(rules_.longest_run));
  }

  std::string& text = chunk.text;
  read_range(file, {std::max<int64_t>(begin - 1, 0), begin}, text);
  chunk.starts_line = text.empty() || text == "\n" || text == "\r";
  read_range(file, {begin, end.at}, text);
  if (rules_.can_cut != nullptr) {
    const size_t invalid = unicode::find_invalid(text);
    if (invalid != std::string::npos)
      refuse_invalid_byte(file, name, begin + static_cast<int64_t>(invalid), text[invalid]);
  }
  if (begin == 0 && rules_.drop_byte_order_mark && text.starts_with(unicode::kByteOrderMark)) {
    text.erase(0, unicode::kByteOrderMark.size());
  }
  if (!rules_.lines) return;
  unify_line_ends(text);
  if (rules_.drop_byte_order_mark) drop_marks_of_joined_files(text, chunk.starts_line);
  if (end.at == bytes && !text.empty() && text.back() != '\n') text += '\n';
  if (rules_.json_key) extract_documents(chunk, *rules_.json_key, file, name, begin);
}

}  // namespace weft
