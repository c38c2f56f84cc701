#pragma once

#include <string>

#include "chat/chat_encoder.hpp"
#include "comm/world.hpp"
#include "core/file.hpp"
#include "tokenize/tokenizer_options.hpp"

namespace weft {

// The flags of `weft prep`, with their defaults. Empty means not given.
struct PrepOptions {
  // Comma-separated lists of files, folders and patterns. A list is one split, except that with `documents` = lines
  // each entry of validpref and testpref is a split of its own, as in fairseq: valid, valid1, ...
  std::string trainpref;
  std::string validpref;
  std::string testpref;
  std::string from;         // token files of another program, instead of text
  std::string source_lang;  // if given, the text is in PREF.LANG
  std::string target_lang;  // if given, the corpus is parallel
  std::string lang_pairs;   // several parallel corpora with one vocabulary, in place of those two
  std::string add_langs;    // to those of `model`
  bool only_source = false;
  Path destdir = "data-bin";

  TokenizerOptions tokenizer;
  Path model;                       // a Hugging Face folder, whose tokenizer is taken in place of `tokenizer`
  std::string documents = "lines";  // lines, files, jsonl or chat; if empty, the files' names and tokenizer decide
  std::string json_key = "text";
  ChatOptions chat{};
  int64_t vocab_size = 0;  // of a tokenizer to learn, or of the ids in `from`
  int64_t eos_id = -1;     // of the ids in `from`

  std::string srcdict;
  std::string tgtdict;
  bool joined_dictionary = false;
  int64_t thresholdsrc = 0;
  int64_t thresholdtgt = 0;
  int64_t nwordssrc = -1;
  int64_t nwordstgt = -1;
  int64_t padding_factor = 8;

  int64_t workers = 0;  // threads for each rank; 0 is the rank's share of the cores
};

// Collective. Checks the options, then makes token files in `destdir`. The bytes written do not depend on the number
// of ranks or threads. Every failure is a SharedError, and leaves no output.
void prepare(const World& world, const PrepOptions& options);

}  // namespace weft
