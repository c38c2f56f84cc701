#pragma once

#include <string>

#include "comm/world.hpp"

namespace weft {

// The flags of `weft prep`, with their defaults. Empty means not given.
struct PrepOptions {
  // Comma-separated lists of files and folders. A list is one split, except that with `documents` = lines each entry
  // of validpref and testpref is a split of its own, as in fairseq: valid, valid1, ...
  std::string trainpref;
  std::string validpref;
  std::string testpref;
  std::string source_lang;  // if given, the text is in PREF.LANG
  std::string destdir = "data-bin";

  std::string bpe = "none";         // none, bytes or gpt2
  std::string documents = "lines";  // lines or files
  std::string gpt2_encoder_json;
  std::string gpt2_vocab_bpe;

  std::string srcdict;
  int64_t thresholdsrc = 0;
  int64_t nwordssrc = -1;
  int64_t padding_factor = 8;

  int64_t workers = 0;  // threads for each rank; 0 is the rank's share of the cores
};

// Collective. Checks the options, then turns text into token files in `destdir`. The bytes written do not depend on
// the number of ranks or threads. Every failure is a SharedError, and leaves no output.
void prepare(const World& world, const PrepOptions& options);

}  // namespace weft
