#pragma once

#include "app/flags/flags.hpp"
#include "run/options.hpp"

// The flags of translation, which several commands share.
namespace weft {

void declare_languages(Flags& flags, Languages& languages);

// How to search or sample. The check notes flags that have no effect.
void declare_search(Flags& flags, BeamOptions& search);
void check_search(Flags& flags, BeamOptions& search, bool translates);

// --remove-bpe under these names.
void declare_bpe_removal(Flags& flags, const std::string& names, TextOptions& text);

void declare_bleu_tokenizer(Flags& flags, std::string& name);

// --eval-bleu and its like.
void declare_bleu(Flags& flags, BleuOptions& bleu);
void check_bleu(Flags& flags, const BleuOptions& bleu, bool translates, const std::string& arch);
void check_bleu(Flags& flags, const TrainOptions& options);

}  // namespace weft
