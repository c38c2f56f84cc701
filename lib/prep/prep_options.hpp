#pragma once

#include "prep/prep.hpp"
#include "tokenize/dictionary.hpp"

// What the flags of `weft prep` ask for. Each function throws InputError, naming the flag or file at fault.
namespace weft {

void check_prep_options(const PrepOptions& options);

// The options for each of --lang-pairs, with its languages; or else these alone.
std::vector<PrepOptions> options_by_pair(const PrepOptions& options);

// The source, or the target of a parallel corpus.
struct SideRequest {
  std::string language;
  std::string dictionary;  // the file, if one is given
  bool makes_dictionary = false;
  DictionaryLimits limits;
};

std::vector<SideRequest> requested_sides(const PrepOptions& options);

struct SplitRequest {
  std::string name;
  std::vector<Path> paths;  // files, folders and patterns
};

// Train comes first, if it is there.
std::vector<SplitRequest> requested_splits(const PrepOptions& options, const std::string& language);

// Such a model knows line breaks, and its end-of-text token may be the end of a turn.
bool has_pretrained_tokenizer(const PrepOptions& options);

std::string tokenizer_kind(const PrepOptions& options);

// dict.txt or dict.LANGUAGE.txt.
std::string dictionary_name(const std::string& language);

// Whether this file exists, and is the dictionary whose text() is given.
bool holds_dictionary(const Path& path, const std::string& text);

}  // namespace weft
