#include "prep/text_source.hpp"

#include <algorithm>

#include "core/folder.hpp"
#include "core/limits.hpp"
#include "core/lines.hpp"
#include "core/text.hpp"
#include "core/unicode.hpp"

namespace weft {
namespace {

constexpr int kMostTrials = 1000;  // in search of one cut
constexpr int64_t kLongestCharacter = 4;

void read_range(const File& file, Range range, std::string& text) {
  text.resize(range.size());
  file.read_at(range.begin, std::as_writable_bytes(std::span(text)));
}

// A lone CR is either the end of a line or refused, so text may be cut after it.
bool line_ends_between(char32_t before, char32_t after) {
  return before == '\n' || (before == '\r' && after != '\n');
}

// Whether the file's lines end with CR alone. Its first MiB decides, so that every chunk gets the same answer.
bool has_cr_lines(const File& file) {
  constexpr int64_t opening = 1 << 20;
  std::string text;
  read_range(file, {0, std::min(file.size(), opening)}, text);
  if (file.size() > opening && text.ends_with('\r')) text.pop_back();  // its LF may come next
  return lines::has_only_cr(text);
}

int64_t line_at(const File& file, int64_t place) {
  constexpr int64_t step = 1 << 20;
  const bool cr_ends_line = has_cr_lines(file);
  int64_t line = 1;
  std::string text;
  for (int64_t begin = 0; begin < place; begin += step) {
    read_range(file, {begin, std::min(begin + step, place) + 1}, text);
    for (size_t at = 1; at < text.size(); ++at) {
      line += text[at - 1] == '\n' || (cr_ends_line && text[at - 1] == '\r' && text[at] != '\n') ? 1 : 0;
    }
  }
  return line;
}

// Replaces whole lines of JSON with their documents.
void extract_documents(Chunk& chunk, const std::string& key, const lines::Origin& origin) {
  std::string documents;
  std::string_view rest = chunk.text;
  for (int64_t passed = 0; !rest.empty(); ++passed) {
    const std::string_view line = rest.substr(0, rest.find('\n'));
    rest.remove_prefix(line.size() + 1);
    if (trim(line).empty()) continue;
    const std::string problem = append_json_text(line, key, documents);
    if (!problem.empty()) throw InputError("{}, line {}: {}.", origin.name, origin.first_line() + passed, problem);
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

}  // namespace

std::vector<TextFile> find_text_files(const Path& path) {
  std::vector<TextFile> files;
  for (const Path& match : matches_of(path)) collect(match, files);
  if (files.empty()) throw InputError("the folder {} has no files. Check the path.", path.string());
  return files;
}

TextSource::TextSource(std::vector<TextFile> files, const TextRules& rules)
    : ChunkList(sizes_of(files), rules.chunk_bytes), files_(std::move(files)), rules_(rules) {}

bool TextSource::passes(const CutTrial& trial, const File& file, int64_t file_bytes, int64_t at) const {
  constexpr int64_t kContext = limits::kAddedTokenBytes + kLongestCharacter;
  const auto read = [&](int64_t begin, int64_t end) {
    std::string raw;
    read_range(file, {std::max<int64_t>(begin, 0), std::min(end, file_bytes)}, raw);
    std::string text;  // without broken characters, and with the line ends that the tokenizer will see
    const bool unifies = rules_.lines || rules_.unifies_line_ends;
    for (size_t place = 0; place < raw.size();) {
      const auto [code, bytes] = unicode::decode(raw, place);
      if (code == '\r' && unifies) {
        if (raw[place + 1] != '\n') text += '\n';
      } else if (code != unicode::kInvalid) {
        text.append(raw, place, bytes);
      }
      place += bytes;
    }
    return text;
  };
  const std::string before = read(at - kContext, at);
  const std::string after = read(at, at + kContext);
  if (!rules_.lines) return trial(before, after);
  return trial(before.substr(before.rfind('\n') + 1), after.substr(0, after.find('\n')));
}

// The first place from `nominal` on where the text may be cut.
TextSource::Cut TextSource::cut_near(const File& file, int64_t file_bytes, int64_t nominal,
                                     const CutTrial& trial) const {
  if (nominal == 0 || nominal >= file_bytes) return {std::min(nominal, file_bytes)};
  int trials_left = kMostTrials;
  const auto allowed = [&](char32_t before, char32_t after, int64_t at) {
    if (rules_.lines && (before == '\n' || before == '\r')) return line_ends_between(before, after);
    if (rules_.can_cut != nullptr && !rules_.can_cut(before, after)) return false;
    return !trial || (trials_left-- > 0 && passes(trial, file, file_bytes, at));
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
      if (at >= nominal && allowed(before, after.code, at)) return {at};
      before = after.code;
      at += after.bytes;
    }
    if (end == file_bytes) return {end};
  }
  int64_t at = nominal;
  while (at < nominal + kLongestCharacter && unicode::is_continuation(window[at - begin])) ++at;
  return {at, true};
}

std::string TextSource::place_of(int64_t index, const Chunk& chunk, int64_t lines_before) const {
  const TextFile& file = files_[file_of(index)];
  const int64_t first = line_at(File(file.path, File::Mode::read), chunk.first_byte);
  return fmt::format("{}, line {}", file.name().string(), first + lines_before);
}

void TextSource::read(int64_t index, Chunk& chunk, const CutTrial& trial) const {
  const size_t number = file_of(index);
  const Path& name = files_[number].name();
  const int64_t bytes = files_[number].bytes;
  const File file(files_[number].path, File::Mode::read);
  if (file.size() != bytes) {
    throw InputError("{} had {} bytes and now has {}. Run weft prep when it is complete, and the same on every host.",
                     name.string(), bytes, file.size());
  }
  const int64_t nominal = (index - chunks_of(number).begin) * rules_.chunk_bytes;
  const Cut start = cut_near(file, bytes, nominal, trial);
  const int64_t begin = start.at;
  const Cut end = cut_near(file, bytes, nominal + rules_.chunk_bytes, trial);
  chunk.ends_file = index + 1 == chunks_of(number).end;
  chunk.ends_inside_run = end.forced;
  chunk.document_ends.clear();
  chunk.first_byte = begin;
  if ((rules_.json_key || rules_.conversations) && (start.forced || end.forced)) {
    throw InputError("{} has a line of more than {}. In JSON Lines, each line is one document.", name.string(),
                     format_bytes(rules_.longest_run));
  }

  std::string& text = chunk.text;
  read_range(file, {std::max<int64_t>(begin - 1, 0), begin}, text);
  chunk.starts_line = text.empty() || text == "\n" || text == "\r";
  chunk.starts_at_cut = !chunk.starts_line && !start.forced;
  read_range(file, {begin, end.at}, text);
  const lines::Origin origin{name.string(), [&] { return line_at(file, begin); }};
  const bool is_text = rules_.can_cut != nullptr;
  if (rules_.lines) {
    const bool has_cr = text.find('\r') != std::string::npos;
    lines::normalize(text,
                     {.content = is_text ? lines::Content::text : lines::Content::bytes,
                      .cr_ends_line = has_cr && has_cr_lines(file),
                      .starts_line = chunk.starts_line,
                      .ends_file = end.at == bytes},
                     origin);
    if (rules_.json_key) extract_documents(chunk, *rules_.json_key, origin);
  } else if (rules_.unifies_line_ends) {
    if (end.at == bytes && text.ends_with('\x1A')) text.pop_back();  // DOS's end of a file
    lines::normalize(text, {.cr_ends_line = true, .starts_line = chunk.starts_line, .ends_file = false}, origin);
  } else if (is_text) {
    lines::check_utf8(text, origin);
    lines::check_no_nul(text, origin);
    if (begin == 0 && rules_.drop_byte_order_mark && text.starts_with(unicode::kByteOrderMark))
      text.erase(0, unicode::kByteOrderMark.size());
  }
}

}  // namespace weft
