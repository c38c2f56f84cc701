#pragma once

#include <memory>
#include <optional>
#include <string>

#include "tokenize/sentence_frame.hpp"

namespace weft {

std::string replaced(std::string text, std::string_view from, std::string_view to);

// The text's code points, without white space.
std::u32string without_spaces(std::string_view text);

// Undoes Moses's tokenizer by its rules for English, which fairseq applies to every language unless told otherwise.
std::string moses_detokenize(const std::string& text);

// What was done to the text before Weft saw it, and is to be undone.
struct TextOptions {
  std::optional<std::string> remove_bpe;  // as fairseq's flag
  bool moses = false;
};

// Throws InputError, naming `flag`, for a kind of removal that is not known.
void check_bpe_removal(const TextOptions& options, const std::string& flag);

// Scores are taken on words. So if no removal was asked for, and the dictionary is one of pieces that were cut before
// `weft prep`, this adds the removal that their marks call for.
TextOptions with_pieces_joined(TextOptions options, const TokenizerSpec& spec);

// Writes the ids of a sentence as one line. Each function shows <unk> as `unknown`.
class SentenceText {
 public:
  // Some models' sentences have a token for their language, which `flag` gives.
  SentenceText(const TokenizerSpec& spec, TextOptions options, const std::string& language = "",
               const char* flag = "--target-lang");

  // The ids of a line, with its frame. None for a line that has no tokens.
  std::vector<int32_t> read(std::string_view line) const;

  // The dictionary's symbols, joined as --remove-bpe says.
  std::string symbols(std::span<const int32_t> ids, std::string_view unknown = "<unk>") const;

  // Also without the tokenizer's own pieces.
  std::string words(std::span<const int32_t> ids, std::string_view unknown = "<unk>") const;

  // Also detokenized.
  std::string text(std::span<const int32_t> ids, std::string_view unknown = "<unk>") const;

  // A line as `weft prep` read it, with the same undone as in text().
  std::string text_of_raw(std::string line) const;

  Tokenizer& tokenizer() const { return *tokenizer_; }

 private:
  // Without the frame, and without any language's token.
  std::vector<int32_t> text_of(std::span<const int32_t> ids) const;

  std::unique_ptr<Tokenizer> tokenizer_;
  SentenceFrame frame_;
  std::vector<int32_t> language_ids_;  // those that follow a dictionary
  bool has_pieces_;
  TextOptions options_;
};

}  // namespace weft
