#pragma once

#include "app/flags.hpp"
#include "data/tokenizer_options.hpp"

namespace weft {

// --bpe and its files, in a section of their own.
void declare_tokenizer(Flags& flags, TokenizerOptions& options);

}  // namespace weft
