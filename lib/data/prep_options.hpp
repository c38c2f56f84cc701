#pragma once

#include "data/prep.hpp"
#include "data/text_source.hpp"
#include "data/tokenizer.hpp"

// What the flags of `weft prep` ask for. Each function throws InputError, naming the flag or file at fault.
namespace weft {

void check_prep_options(const PrepOptions& options);

struct SplitRequest {
  std::string name;
  std::vector<Path> paths;  // files and folders
};

// Train comes first, if it is there.
std::vector<SplitRequest> requested_splits(const PrepOptions& options);

// The tokenizer, less a dictionary that has yet to be made from the text.
TokenizerSpec read_tokenizer_files(const PrepOptions& options);

}  // namespace weft
