#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/lines.hpp"
#include "prep/chunk_list.hpp"
#include "prep/chunk_pool.hpp"
#include "prep/text_file.hpp"

namespace weft {

struct TextRules {
  // Whether a tokenizer gives the same ids if text is cut between two characters. Null if the text is mere bytes,
  // which may be cut anywhere and need not be UTF-8.
  bool (*can_cut)(char32_t before, char32_t after) = nullptr;

  bool lines = true;                 // every line, the last too, comes out with one "\n" at its end
  bool drop_byte_order_mark = true;  // of a whole file; lines always lose theirs
  bool unifies_line_ends = false;    // a whole file reads the same whichever system saved it, as lines always do
  int64_t chunk_bytes = int64_t{1} << 20;
  int64_t longest_run = int64_t{1} << 20;  // text that offers no cut for this long is cut all the same

  std::optional<std::string> json_key{};  // if set, each line is a JSON object with a document under this key
  bool conversations = false;             // each line is one, and is left as it is
};

inline bool never_cut(char32_t /*before*/, char32_t /*after*/) {
  return false;
}

// Whether text may be cut between these two parts of it, at a place that `can_cut` allows.
using CutTrial = std::function<bool(std::string_view before, std::string_view after)>;

struct Chunk {
  std::string text;
  std::vector<size_t> document_ends;  // only of JSON Lines, whose documents lie in `text` with a "\n" after each
  int64_t first_byte = 0;             // in its file
  bool starts_line = false;
  bool starts_at_cut = false;  // inside a line or a whole file, at a place that `can_cut` allows
  bool ends_file = false;
  bool ends_inside_run = false;
  bool has_last_byte = false;  // then any later chunks of the file are empty
  bool cr_ends_line = false;
};

// Files as a list of chunks of bounded size. A chunk's ends are found from the text around them alone, so any thread of
// any rank can read any chunk, though in a stream only by reading up to it.
class TextSource : public ChunkList {
 public:
  TextSource(std::vector<TextFile> files, const TextRules& rules);

  const std::vector<TextFile>& files() const { return files_; }
  const TextRules& rules() const { return rules_; }

  // Collective. Calls `visit` with each chunk of this rank's share, and reads each stream once. `trial_of` gives a
  // worker's CutTrial.
  using Visit = std::function<void(int worker, int64_t index, const Chunk& chunk)>;
  void for_each(const ChunkPool& pool, const std::string& label, const Visit& visit,
                const std::function<CutTrial(int worker)>& trial_of = {}) const;

  // "FILE, line N", for the line that has this many before it in the chunk. It reads the file up to there.
  std::string place_of(int64_t index, const Chunk& chunk, int64_t lines_before) const;

  // For one thread at a time, which reads chunks in rising order and may pass over some.
  class Reader {
   public:
    explicit Reader(const TextSource& source) : source_(source) {}

    // Reuses the memory of `chunk`. Throws InputError, with the line, for what core/lines.hpp refuses or is not JSON.
    void read(int64_t index, Chunk& chunk, const CutTrial& trial = {});

    // The first half of that, which leaves the bytes as they are.
    void fetch(int64_t index, Chunk& chunk, const CutTrial& trial);

   private:
    const TextSource& source_;
    size_t file_ = 0;
    std::optional<TextBytes> bytes_;
  };

 private:
  struct Cut {
    int64_t at = 0;
    bool forced = false;
  };

  Cut cut_near(TextBytes& file, int64_t nominal, const CutTrial& trial) const;
  bool passes(const CutTrial& trial, TextBytes& file, int64_t at) const;
  lines::Origin origin_of(int64_t index, const Chunk& chunk) const;
  void decode(int64_t index, Chunk& chunk) const;

  std::vector<TextFile> files_;
  TextRules rules_;
};

// Appends the string that the JSON object in `line` has under `key`. Returns what is wrong with the line, with the
// cure, or nothing.
std::string append_json_text(std::string_view line, const std::string& key, std::string& text);

}  // namespace weft
