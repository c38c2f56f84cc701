#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/file.hpp"
#include "core/numbers.hpp"
#include "prep/byte_stream.hpp"

namespace weft {

// One of `parts` runs of a Parquet file's row groups. It reads as JSON Lines, with a line for each row.
struct ParquetPart {
  int64_t part = 0;
  int64_t parts = 1;
  std::optional<std::string> column{};  // of the text; none for conversations
  int64_t rows_before = 0;
};

struct TextFile {
  static constexpr int64_t kPipe = -1;  // as `bytes`, until it has been saved

  Path path;
  int64_t bytes = 0;
  Path pipe{};  // what it was saved from, if anything

  // Only of a stream, which is a packed file or Parquet: the size of the text that it gives.
  std::optional<int64_t> streamed_bytes{};
  std::optional<ParquetPart> parquet{};

  const Path& name() const { return pipe.empty() ? path : pipe; }
  int64_t text_bytes() const { return streamed_bytes.value_or(bytes); }

  // Of the name, in lower case, and under that of its packing.
  std::string ending() const;
};

// The file itself, or those below a folder or matching a pattern, in the order of their paths and without hidden ones.
std::vector<TextFile> find_text_files(const Path& path);

std::unique_ptr<ByteStream> open_stream(const TextFile& file);

// A file's text, by offsets. A stream is read up to what is asked for, and kept in memory until it is given up.
class TextBytes {
 public:
  explicit TextBytes(const TextFile& file);

  int64_t size() const { return file_.text_bytes(); }
  void read(Range range, std::string& text);

  // Nothing before this offset will be read.
  void give_up_before(int64_t offset);

  // Whether the lines end with CR alone. The first MiB decides, so that every chunk gets the same answer.
  bool has_cr_lines();

 private:
  void read_more();

  const TextFile& file_;
  std::optional<File> plain_;
  std::unique_ptr<ByteStream> stream_;
  std::string window_;
  int64_t window_begin_ = 0;
  std::optional<bool> has_cr_lines_;
};

}  // namespace weft
