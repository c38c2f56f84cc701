#pragma once

#include <array>

#include "data/gpt2_split.hpp"
#include "data/string_table.hpp"
#include "data/tokenizer.hpp"

namespace weft {

// The contents of a file, and what errors call it.
struct NamedText {
  std::string name;
  std::string_view text;
};

// OpenAI's byte-level BPE. "<|endoftext|>" in the text is ordinary text.
class Gpt2Tokenizer final : public Tokenizer {
 public:
  Gpt2Tokenizer(const NamedText& encoder_json, const NamedText& vocab_bpe);

  Vocabulary vocabulary() const override { return {.size = std::ssize(bytes_of_id_), .eos_id = eos_id_}; }
  void encode(std::string_view text, std::vector<int32_t>& ids) override;
  std::string decode(std::span<const int32_t> ids) const override;

 private:
  // A token in the making, at the place of its first byte. Those merged into their left neighbour have the id -1.
  struct Part {
    int32_t id;
    int32_t previous;
    int32_t next;
  };

  // Pieces that were met before. Piece p is ids[starts[p], starts[p + 1]).
  struct Cache {
    StringTable pieces;
    std::vector<uint32_t> starts{0};
    std::vector<int32_t> ids;
  };

  void read_merges(const NamedText& vocab_bpe, const StringTable& symbols, const std::string& encoder_name);
  int32_t rank_of(int32_t left, int32_t right) const;
  void merge(std::string_view piece, std::vector<int32_t>& ids);

  gpt2::Splitter splitter_;
  std::vector<std::string> bytes_of_id_;
  std::array<int32_t, 256> id_of_byte_{};
  int32_t eos_id_ = 0;
  StringTable pairs_;               // the bytes of two ids, numbered by rank
  std::vector<int32_t> merged_id_;  // by rank

  Cache cache_;
  std::vector<Part> parts_;
  std::vector<uint64_t> candidates_;  // a heap of (rank, place)
};

}  // namespace weft
