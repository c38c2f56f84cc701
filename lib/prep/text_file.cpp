#include "prep/text_file.hpp"

#include <algorithm>
#include <cctype>

#include "core/folder.hpp"
#include "core/lines.hpp"
#include "prep/parquet.hpp"
#include "prep/pipes.hpp"
#include "prep/unpack.hpp"

namespace weft {
namespace {

constexpr const char* kWhenComplete = "Run weft prep when it is complete, and the same on every host.";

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
    throw InputError("{} is a pipe or a device. Name a pipe by itself, and not by a folder or a pattern.",
                     path.string());
  } else {
    files.push_back({path, File(path, File::Mode::read).size()});
  }
}

File open_unchanged(const TextFile& file) {
  File opened(file.path, File::Mode::read);
  if (opened.size() == file.bytes) return opened;
  throw InputError("{} had {} bytes and now has {}. {}", file.name().string(), file.bytes, opened.size(),
                   kWhenComplete);
}

}  // namespace

std::string TextFile::ending() const {
  std::string letters = (is_packed(name()) ? name().stem() : name()).extension();
  std::ranges::transform(letters, letters.begin(), [](unsigned char letter) { return std::tolower(letter); });
  return letters;
}

std::vector<TextFile> find_text_files(const Path& path) {
  if (is_pipe(path)) return {{path, TextFile::kPipe}};
  std::vector<TextFile> files;
  for (const Path& match : matches_of(path)) collect(match, files);
  if (files.empty()) throw InputError("the folder {} has no files. Check the path.", path.string());
  return files;
}

std::unique_ptr<ByteStream> open_stream(const TextFile& file) {
  File opened = open_unchanged(file);
  return file.parquet ? read_parquet(file) : unpack(std::move(opened), file.name());
}

TextBytes::TextBytes(const TextFile& file) : file_(file) {
  if (file.streamed_bytes) {
    stream_ = open_stream(file);
    has_cr_lines();  // while the start is at hand
  } else {
    plain_ = open_unchanged(file);
  }
}

// The end is read with the last bytes, since only then is a checksum compared.
void TextBytes::read_more() {
  constexpr size_t step = 1 << 16;
  for (;;) {
    const size_t kept = window_.size();
    window_.resize(kept + step);
    const size_t count = stream_->read(std::span(window_).subspan(kept));
    window_.resize(kept + count);
    const int64_t end = window_begin_ + std::ssize(window_);
    if (count == 0 ? end < size() : end > size())
      throw InputError("{} has changed since it was first read. {}", file_.name().string(), kWhenComplete);
    if (count == 0 || end < size()) return;
  }
}

void TextBytes::read(Range range, std::string& text) {
  if (plain_) {
    text.resize(range.size());
    return plain_->read_at(range.begin, std::as_writable_bytes(std::span(text)));
  }
  while (window_begin_ + std::ssize(window_) < std::min(range.end, size())) read_more();
  text.assign(window_, range.begin - window_begin_, range.size());
}

void TextBytes::give_up_before(int64_t offset) {
  if (offset - window_begin_ < std::ssize(window_) / 2) return;  // a long line would be moved once for each chunk
  while (stream_ && window_begin_ < offset) {
    if (window_.empty()) read_more();
    const int64_t count = std::min<int64_t>(offset - window_begin_, std::ssize(window_));
    window_.erase(0, count);
    window_begin_ += count;
  }
}

bool TextBytes::has_cr_lines() {
  constexpr int64_t opening = 1 << 20;
  if (!has_cr_lines_) {
    std::string text;
    read({0, std::min(size(), opening)}, text);
    if (size() > opening && text.ends_with('\r')) text.pop_back();  // its LF may come next
    has_cr_lines_ = lines::has_only_cr(text);
  }
  return *has_cr_lines_;
}

}  // namespace weft
