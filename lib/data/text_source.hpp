#pragma once

#include <string>
#include <vector>

#include "core/file.hpp"
#include "core/numbers.hpp"

namespace weft {

struct TextFile {
  Path path;
  int64_t bytes = 0;
};

// The file itself, or the files below a folder in the order of their paths, without hidden ones.
std::vector<TextFile> find_text_files(const Path& path);

// Why, by its first bytes, a file cannot be UTF-8 text, with the cure; empty if it may be.
std::string explain_foreign_text(const TextFile& file);

struct TextRules {
  // Whether a tokenizer gives the same ids if text is cut between two characters. Null if the text is mere bytes,
  // which may be cut anywhere and need not be UTF-8.
  bool (*can_cut)(char32_t before, char32_t after) = nullptr;

  bool lines = true;  // every line, the last too, comes out with one "\n" at its end
  bool drop_byte_order_mark = true;
  int64_t chunk_bytes = int64_t{1} << 20;
  int64_t longest_run = int64_t{1} << 20;  // text that offers no cut for this long is cut all the same
};

struct Chunk {
  std::string text;
  bool starts_line = false;
  bool ends_file = false;
  bool ends_inside_run = false;
};

// Files as a list of chunks of bounded size. A chunk's ends are found from the text around them alone, so any thread of
// any rank can read any chunk.
class TextSource {
 public:
  TextSource(std::vector<TextFile> files, const TextRules& rules);

  int64_t chunks() const { return first_chunk_.back(); }

  // About how many bytes lie before a chunk, which may be the one past the last.
  int64_t bytes_before(int64_t chunk) const;

  // One of `parts` runs of chunks with about equal bytes.
  Range share(int part, int parts) const;

  // Reuses the memory of `chunk`. Throws InputError, with the line, for text that is not UTF-8.
  void read(int64_t index, Chunk& chunk) const;

 private:
  struct Cut {
    int64_t at = 0;
    bool forced = false;
  };

  size_t file_of(int64_t chunk) const;
  Cut cut_near(const File& file, int64_t file_bytes, int64_t nominal) const;

  std::vector<TextFile> files_;
  TextRules rules_;
  std::vector<int64_t> first_chunk_{0};  // of each file, and past the last
  std::vector<int64_t> first_byte_{0};
};

}  // namespace weft
