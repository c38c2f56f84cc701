#pragma once

#include "app/flags/flags.hpp"
#include "run/options.hpp"

// The flags of --task translation_multi_simple_epoch.
namespace weft {

inline constexpr const char* kMultilingualTask = "translation_multi_simple_epoch";

// A list, or a file that holds one.
void declare_lang_pairs(Flags& flags, std::string& pairs, const std::string& help);

// Begins a section. It has --lang-pairs too.
void declare_language_tokens(Flags& flags, LanguageTokens& tokens);
void declare_pair_sampling(Flags& flags, PairSampling& sampling);

// `has_pairs` says whether a model with several pairs makes --lang-pairs needless.
void check_language_tokens(Flags& flags, const std::string& task, bool translates, bool has_pairs);
void check_pair_sampling(Flags& flags, const PairSampling& sampling);

}  // namespace weft
