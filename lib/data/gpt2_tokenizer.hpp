#pragma once

#include "data/byte_pairs.hpp"
#include "data/gpt2_split.hpp"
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

  Vocabulary vocabulary() const override { return {.size = pairs_.symbols().size(), .eos_id = eos_id_}; }
  void encode(std::string_view text, std::vector<int32_t>& ids) override;
  std::string decode(std::span<const int32_t> ids) const override;

 private:
  void read_merges(const NamedText& vocab_bpe, const std::string& encoder_name);

  gpt2::Splitter splitter_;
  BytePairs pairs_;
  int32_t eos_id_;
};

}  // namespace weft
